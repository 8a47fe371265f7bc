kiln_test(cli SOURCES command_test.cpp npy_test.cpp)
target_compile_definitions(cli_test PRIVATE KILN_COMMAND_DIRECTORY="$<TARGET_FILE_DIR:kiln>")
add_dependencies(cli_test kiln kiln-run)
