kiln_test(gpu
  SOURCES attention_test.cpp code_test.cpp harness.cpp hopper_test.cpp product_test.cpp rows_test.cpp
          serving_test.cpp tile_test.cpp
  LIBRARIES kiln_check kiln_cli kiln_test_support
  MAY_SKIP ptxas)
find_program(KILN_PTXAS ptxas HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
target_compile_definitions(gpu_test PRIVATE
  KILN_WORKLOADS="${PROJECT_SOURCE_DIR}/benchmarks/workloads"
  KILN_PTXAS="${KILN_PTXAS}"
  $<$<TARGET_EXISTS:kiln_lld>:KILN_HAS_LLD>)
