kiln_test(cpu
  SOURCES machines_test.cpp scalar_ops_test.cpp
  LIBRARIES kiln_driver kiln_test_support math_accuracy)
target_compile_definitions(cpu_test PRIVATE
  KILN_WORKLOADS="${PROJECT_SOURCE_DIR}/benchmarks/workloads")
