kiln_test(ir
  SOURCES builder_test.cpp expr_test.cpp scalar_test.cpp text_test.cpp verify_test.cpp
  LIBRARIES kiln_test_support)
target_compile_definitions(ir_test PRIVATE KILN_IR_MANUAL="${PROJECT_SOURCE_DIR}/docs/ir.md")
