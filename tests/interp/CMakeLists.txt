kiln_test(interp SOURCES graph_test.cpp kernel_test.cpp LIBRARIES kiln_test_support)
