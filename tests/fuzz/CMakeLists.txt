add_library(kiln_random_programs STATIC arguments.cpp generator.cpp random_body.cpp random_flow.cpp
  trial.cpp)
target_include_directories(kiln_random_programs PUBLIC ..)
target_link_libraries(kiln_random_programs PUBLIC kiln_driver fmt::fmt)
kiln_target_defaults(kiln_random_programs)

kiln_test(fuzz SOURCES random_test.cpp regression_test.cpp LIBRARIES kiln_random_programs)
kiln_test(limits SOURCES limits_test.cpp LIBRARIES kiln_driver)
# The linker takes a test's instances of templates over the compiler's, and this one runs them hard.
target_compile_options(limits_test PRIVATE -O2)

add_executable(kiln_fuzz main.cpp)
target_link_libraries(kiln_fuzz PRIVATE kiln_random_programs)
kiln_target_defaults(kiln_fuzz)
foreach(vendor cuda hip)
  add_test(NAME real_${vendor}_gpu COMMAND kiln_fuzz --target ${vendor} 0 200)
  set_tests_properties(real_${vendor}_gpu PROPERTIES SKIP_RETURN_CODE 77)
endforeach()

add_executable(kiln_emulate emulate.cpp)
target_link_libraries(kiln_emulate PRIVATE kiln_random_programs kiln_runner)
kiln_target_defaults(kiln_emulate)

# kiln_fuzzer(NAME LIBRARY) makes the libFuzzer target NAME_fuzzer. Only the preset `fuzz` can link
# it; elsewhere it is just compiled.
function(kiln_fuzzer name library)
  if(CMAKE_CXX_FLAGS MATCHES fuzzer-no-link)
    add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
    target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  else()
    add_library(${name}_fuzzer OBJECT ${name}_fuzzer.cpp)
  endif()
  target_include_directories(${name}_fuzzer PRIVATE ..)
  target_link_libraries(${name}_fuzzer PRIVATE ${library})
  kiln_target_defaults(${name}_fuzzer)
endfunction()

kiln_fuzzer(kiln_text kiln_ir)
kiln_fuzzer(mlir kiln_frontend)
kiln_fuzzer(module kiln_runtime)
kiln_fuzzer(npy kiln_runner)
kiln_fuzzer(onnx kiln_onnx)
