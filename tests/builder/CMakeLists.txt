kiln_test(builder
  SOURCES attention_test.cpp elementwise_test.cpp errors_test.cpp harness.cpp library_test.cpp
          loops_test.cpp ops_test.cpp packing_test.cpp products_test.cpp save_test.cpp
          serving_test.cpp updates_test.cpp
  LIBRARIES kiln_driver)
