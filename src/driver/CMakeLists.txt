kiln_component(driver
  USES cpu cuda frontend hip interp ir onnx passes runtime sim
  PRIVATE fmt::fmt kiln_source_digest kiln_llvm)

# Every source but the commands', which do not decide what is compiled.
set(patterns backends/*.cpp backends/*.h include/*.h src/*.cpp src/*.def src/*.h)
list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${patterns})
list(FILTER sources EXCLUDE REGEX "^src/(cli|runner)/")
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
set(script ${PROJECT_SOURCE_DIR}/cmake/SourceDigest.cmake)
add_custom_command(OUTPUT source_digest.cpp DEPENDS ${script} ${sources} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=source_digest.cpp -P ${script} ${sources})
add_library(kiln_source_digest STATIC ${CMAKE_CURRENT_BINARY_DIR}/source_digest.cpp)
# The linters run without a build, so they are not told of this file.
set_target_properties(kiln_source_digest PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
