kiln_test(math
  SOURCES
    exact_test.cpp
    form_test.cpp
    functions_test.cpp
    harness.cpp
    small_floats_test.cpp
  LIBRARIES kiln_passes kiln_interp)
