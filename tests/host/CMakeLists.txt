# What the host's process may do to the shared libraries.
kiln_test(host SOURCES float_mode_test.cpp stack_test.cpp LIBRARIES kiln::kiln Threads::Threads)
