kiln_test(onnx
  SOURCES command_test.cpp file_test.cpp graph_test.cpp operators_test.cpp ../builder/harness.cpp
  LIBRARIES kiln_driver kiln_protozero)
target_compile_definitions(onnx_test PRIVATE KILN_COMMAND_DIRECTORY="$<TARGET_FILE_DIR:kiln>"
  KILN_SOURCE="${PROJECT_SOURCE_DIR}")
add_dependencies(onnx_test kiln)
