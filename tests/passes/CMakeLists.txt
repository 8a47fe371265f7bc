kiln_test(passes
  SOURCES amx_model.cpp amx_test.cpp attention_test.cpp block_products_test.cpp
          chain_test.cpp concatenation_test.cpp contraction_test.cpp
          convolution_test.cpp data_tile_test.cpp graph_test.cpp harness.cpp integer_products_test.cpp
          index_checks_test.cpp kernel_test.cpp narrow_sums_test.cpp numerics_test.cpp
          packing_test.cpp strides_test.cpp tile_level_test.cpp
          unflatten_test.cpp update_test.cpp winograd_test.cpp workloads_test.cpp
  LIBRARIES kiln_check kiln_test_support
  MAY_SKIP amx)
target_compile_definitions(passes_test PRIVATE
  KILN_WORKLOADS="${PROJECT_SOURCE_DIR}/benchmarks/workloads")
