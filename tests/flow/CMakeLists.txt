kiln_test(flow
  SOURCES call_test.cpp control_test.cpp harness.cpp mlir_test.cpp signature_test.cpp
          sort_test.cpp
  LIBRARIES kiln_check kiln_test_support)
