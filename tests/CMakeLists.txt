find_package(Catch2 REQUIRED)

add_library(kiln_catch STATIC support/main.cpp)
target_include_directories(kiln_catch PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_link_libraries(kiln_catch PUBLIC Catch2::Catch2WithMain)
else()
  target_link_libraries(kiln_catch PUBLIC Catch2::Catch2)
  target_compile_definitions(kiln_catch PUBLIC KILN_CATCH2_V2 CATCH_CONFIG_FAST_COMPILE)
endif()
target_link_libraries(kiln_catch PUBLIC fmt::fmt)

# kiln_test(NAME SOURCES ... LIBRARIES ... [MAY_SKIP tag ...]) makes the executable NAME_test, and
# runs it under CTest. The cases with each hidden tag are a test of their own, NAME.tag.
function(kiln_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;MAY_SKIP")
  add_executable(${name}_test ${arg_SOURCES})
  target_link_libraries(${name}_test PRIVATE kiln_catch ${arg_LIBRARIES})
  kiln_target_defaults(${name}_test)
  # Optimizing the assertion macros takes longer than running them.
  target_compile_options(${name}_test PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}_test)
  foreach(tag ${arg_MAY_SKIP})
    add_test(NAME ${name}.${tag} COMMAND ${name}_test "[${tag}]")
    set_tests_properties(${name}.${tag} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

foreach(area support ir interp mlir builder onnx math passes schedule cpu runtime host sim gpu device
    flow check cli compatibility docs fuzz)
  add_subdirectory(${area})
endforeach()
