# What the host's process may do to the shared libraries.
kiln_test(host SOURCES float_mode_test.cpp stack_test.cpp LIBRARIES kiln::kiln Threads::Threads)

add_executable(exit_test exit_test.cpp)
target_link_libraries(exit_test PRIVATE kiln::kiln)
kiln_target_defaults(exit_test)
add_test(NAME exit COMMAND exit_test)
# Freed memory is overwritten, so that a use of it shows.
set_tests_properties(exit PROPERTIES ENVIRONMENT
  GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.perturb=165)

kiln_test(unload SOURCES unload_test.cpp LIBRARIES ${CMAKE_DL_LIBS})
add_dependencies(unload_test kiln_runtime_shared)
target_include_directories(unload_test PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(unload_test PRIVATE KILN_RUNTIME="$<TARGET_FILE:kiln_runtime_shared>"
  KILN_VERSION1_MODULE="${PROJECT_SOURCE_DIR}/tests/compatibility/version1.kmod")
