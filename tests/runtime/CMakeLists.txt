kiln_test(runtime
  SOURCES bind_test.cpp call_test.cpp constants_test.cpp dlpack_test.cpp embedding_test.cpp
          executor_test.cpp host_test.cpp memory_test.cpp saved_test.cpp signals_test.cpp
          strided_test.cpp thread_pool_test.cpp
  LIBRARIES kiln_driver kiln_runner kiln_test_support Threads::Threads
  MAY_SKIP dlpack fork wide-stride)
set(script ${PROJECT_SOURCE_DIR}/cmake/SourceDigest.cmake)
target_compile_definitions(runtime_test PRIVATE
  KILN_SOURCE_DIGEST="'${CMAKE_COMMAND}' -DOUTPUT=digest -P '${script}'")

# It replaces `operator new`, which would hide the other tests' mistakes from the sanitizers.
kiln_test(allocation SOURCES allocation_test.cpp LIBRARIES kiln::kiln)
set_tests_properties(allocation PROPERTIES SKIP_RETURN_CODE 77)

add_executable(c_test c_test.c)
set_target_properties(c_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX)
target_link_libraries(c_test PRIVATE kiln::runtime)
kiln_target_defaults(c_test)
target_compile_options(c_test PRIVATE -Wpedantic)
add_test(NAME c COMMAND c_test)

set_property(TARGET allocation_test c_test runtime_test APPEND PROPERTY COMPILE_DEFINITIONS
  KILN_VERSION1_MODULE="${PROJECT_SOURCE_DIR}/tests/compatibility/version1.kmod")
