add_library(math_accuracy STATIC accuracy.cpp)
target_include_directories(math_accuracy PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(math_accuracy PUBLIC kiln_ir)
kiln_target_defaults(math_accuracy)

kiln_test(math
  SOURCES
    exact_test.cpp
    form_test.cpp
    functions_test.cpp
    harness.cpp
    small_floats_test.cpp
  LIBRARIES math_accuracy kiln_passes kiln_interp)

add_executable(math_errors measure_errors.cpp)
target_link_libraries(math_errors PRIVATE math_accuracy kiln_driver fmt::fmt)
kiln_target_defaults(math_errors)
add_test(NAME math_errors COMMAND math_errors cpu 100003)
