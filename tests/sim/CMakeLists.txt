kiln_test(sim
  SOURCES arithmetic_test.cpp checks_test.cpp harness.cpp matrix_test.cpp
  LIBRARIES kiln_sim kiln_llvm)
