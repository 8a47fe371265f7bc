kiln_test(mlir
  SOURCES arith_test.cpp attention_test.cpp errors_test.cpp linalg_test.cpp pack_test.cpp
          syntax_test.cpp tensor_test.cpp update_test.cpp window_test.cpp
  LIBRARIES kiln_driver kiln_test_support)
kiln_test(rounding SOURCES rounding_test.cpp LIBRARIES kiln_driver kiln_llvm)
