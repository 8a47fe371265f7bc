kiln_test(cli SOURCES command_test.cpp module_test.cpp npy_test.cpp tools_test.cpp
  LIBRARIES kiln_ir kiln_runner MAY_SKIP gdb)
target_compile_definitions(cli_test PRIVATE KILN_COMMAND_DIRECTORY="$<TARGET_FILE_DIR:kiln>")
add_dependencies(cli_test kiln kiln-run)
