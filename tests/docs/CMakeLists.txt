add_executable(docs_extract extract.cpp page.cpp)
target_include_directories(docs_extract PRIVATE ..)
target_link_libraries(docs_extract PRIVATE fmt::fmt)
kiln_target_defaults(docs_extract)
target_compile_options(docs_extract PRIVATE -O0)

file(GLOB paths CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
string(REPLACE ${PROJECT_SOURCE_DIR}/ "" pages "${paths}")
add_custom_command(OUTPUT samples.cpp DEPENDS docs_extract ${paths}
  COMMAND docs_extract samples.cpp ${PROJECT_SOURCE_DIR} ${pages})

# The linters run without a build, so they are not told of this file.
add_library(docs_samples OBJECT samples.cpp)
set_target_properties(docs_samples PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_link_libraries(docs_samples PUBLIC kiln_catch kiln::kiln)
kiln_target_defaults(docs_samples)
target_compile_options(docs_samples PRIVATE -O0 -Wno-unused -Wno-unused-parameter -Wno-unknown-pragmas)

# The manual's commands must compile as this build does, which matters under a sanitizer.
string(JOIN " " environment "CC='${CMAKE_C_COMPILER}'" "CXX='${CMAKE_CXX_COMPILER}'"
  "CXXFLAGS='${CMAKE_CXX_FLAGS}'" "CMAKE_GENERATOR='${CMAKE_GENERATOR}'")
target_compile_definitions(docs_samples PUBLIC
  KILN_SOURCE="${PROJECT_SOURCE_DIR}"
  KILN_COMMAND_DIRECTORY="${PROJECT_BINARY_DIR}"
  KILN_ENVIRONMENT="${environment}")

kiln_test(docs SOURCES page.cpp reader.cpp reader_test.cpp references.cpp LIBRARIES docs_samples)
add_dependencies(docs_test kiln kiln-run kiln_runtime_shared)
