add_library(kiln_sim_harness OBJECT harness.cpp products.cpp)
target_link_libraries(kiln_sim_harness PUBLIC kiln_sim kiln_llvm)
target_include_directories(kiln_sim_harness PRIVATE ..)
kiln_target_defaults(kiln_sim_harness)
target_compile_options(kiln_sim_harness PRIVATE -O0)

kiln_test(sim
  SOURCES arithmetic_test.cpp checks_test.cpp hopper_test.cpp matrix_test.cpp
  LIBRARIES kiln_sim_harness)

# PyPI's nvidia-cutlass has these headers in cutlass_library/source/include. They need CUDA's.
find_path(KILN_CUTLASS_HEADERS cute/tensor.hpp PATHS ENV CUTLASS_PATH PATH_SUFFIXES include)
find_path(KILN_CUDA_HEADERS cuda.h PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
if(KILN_CUTLASS_HEADERS AND KILN_CUDA_HEADERS)
  kiln_test(cute SOURCES cute_test.cpp LIBRARIES kiln_sim_harness)
  target_include_directories(cute_test SYSTEM PRIVATE
    ${KILN_CUTLASS_HEADERS} ${KILN_CUDA_HEADERS} ${KILN_CUDA_HEADERS}/cccl)
else()
  add_test(NAME cute COMMAND false)
  set_tests_properties(cute PROPERTIES DISABLED ON)
endif()
