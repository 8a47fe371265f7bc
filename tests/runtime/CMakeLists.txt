kiln_test(runtime
  SOURCES bind_test.cpp call_test.cpp executor_test.cpp host_test.cpp thread_pool_test.cpp
  LIBRARIES kiln_driver kiln_test_support Threads::Threads)

# It replaces `operator new`, which would hide the other tests' mistakes from the sanitizers.
kiln_test(allocation SOURCES allocation_test.cpp LIBRARIES kiln::kiln)
