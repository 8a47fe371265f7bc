kiln_test(check
  SOURCES check_test.cpp command_test.cpp oracle_test.cpp
  LIBRARIES kiln_check kiln_cli kiln_test_support)
target_compile_definitions(check_test PRIVATE KILN_COMMAND_DIRECTORY="$<TARGET_FILE_DIR:kiln>")
add_dependencies(check_test kiln)
