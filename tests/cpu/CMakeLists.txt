kiln_test(cpu
  SOURCES jit_test.cpp machines_test.cpp scalar_ops_test.cpp
  LIBRARIES kiln_driver kiln_test_support math_accuracy kiln_llvm Threads::Threads
  MAY_SKIP missing-extension x86-64 x86-64-v3 x86-64-v4 neoverse-n1)
target_compile_definitions(cpu_test PRIVATE
  KILN_WORKLOADS="${PROJECT_SOURCE_DIR}/benchmarks/workloads")
