kiln_test(schedule
  SOURCES declared_test.cpp file_test.cpp preference_test.cpp random_schedule_test.cpp
          tune_test.cpp
  LIBRARIES kiln_check kiln_test_support kiln_tune)
