# The examples are also a project of their own, which shows both ways to use kiln.
cmake_minimum_required(VERSION 3.25)
project(kiln_examples LANGUAGES C CXX)

if(KILN_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(kiln GIT_REPOSITORY ${KILN_REPOSITORY} GIT_TAG main)
  FetchContent_MakeAvailable(kiln)
elseif(NOT TARGET kiln::kiln)
  find_package(kiln 0.2 REQUIRED)
endif()
enable_testing()

# example(NAME.cpp LIBRARY...) makes the program example_NAME.
function(example source)
  cmake_path(GET source STEM name)
  add_executable(example_${name} ${source})
  target_link_libraries(example_${name} PRIVATE ${ARGN})
endfunction()

function(skip_example name)
  add_test(NAME example_${name} COMMAND false)
  set_tests_properties(example_${name} PROPERTIES DISABLED ON)
endfunction()

foreach(name fused_op nll_loss rmsnorm_fp8 gather_softmax llama_scores kv_cache every_target)
  example(${name}.cpp kiln::kiln)
  add_test(NAME example_${name} COMMAND example_${name})
endforeach()

example(embed.cpp kiln::kiln)  # it needs a model, so no test runs it

# One program compiles ahead of time, and the others run its module without the compiler.
example(save_module.cpp kiln::kiln)
add_test(NAME example_save_module COMMAND example_save_module softmax.kmod)
set_tests_properties(example_save_module PROPERTIES FIXTURES_SETUP saved_module)

example(run_module.c kiln::runtime m)
add_test(NAME example_run_module COMMAND example_run_module softmax.kmod)
set_tests_properties(example_run_module PROPERTIES FIXTURES_REQUIRED saved_module)

find_package(nlohmann_json 3 QUIET)
find_package(CLI11 QUIET)
find_library(PCRE2 pcre2-8)
find_path(PCRE2_HEADERS pcre2.h)
if(nlohmann_json_FOUND AND CLI11_FOUND AND PCRE2 AND PCRE2_HEADERS)
  add_library(llama_decoder STATIC llama/checkpoint.cpp llama/config.cpp llama/decoder.cpp
    llama/gguf.cpp llama/network.cpp llama/tokenizer.cpp)
  set_target_properties(llama_decoder PROPERTIES UNITY_BUILD ON)
  target_include_directories(llama_decoder PRIVATE ${PCRE2_HEADERS})
  target_link_libraries(llama_decoder PUBLIC kiln::kiln nlohmann_json::nlohmann_json PRIVATE ${PCRE2})
  add_executable(llama llama/main.cpp)
  target_link_libraries(llama PRIVATE llama_decoder CLI11::CLI11)
  add_executable(example_llama llama/test.cpp)
  target_link_libraries(example_llama PRIVATE llama_decoder)
  add_test(NAME example_llama COMMAND example_llama)
  add_executable(example_llama_checkpoint llama/checkpoint_test.cpp)
  target_link_libraries(example_llama_checkpoint PRIVATE llama_decoder)
  add_test(NAME example_llama_checkpoint COMMAND example_llama_checkpoint)
else()
  skip_example(llama)
  skip_example(llama_checkpoint)
endif()

find_package(OpenMP QUIET COMPONENTS CXX)
if(OpenMP_FOUND)
  example(openmp_pool.cpp kiln::runtime OpenMP::OpenMP_CXX)
  add_test(NAME example_openmp_pool COMMAND example_openmp_pool softmax.kmod)
  set_tests_properties(example_openmp_pool PROPERTIES
    FIXTURES_REQUIRED saved_module ENVIRONMENT OMP_NUM_THREADS=3)
else()
  skip_example(openmp_pool)
endif()

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_FOUND AND MPIEXEC_EXECUTABLE)
  example(tensor_parallel.cpp kiln::kiln MPI::MPI_CXX)
  add_test(NAME example_tensor_parallel
    COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2 $<TARGET_FILE:example_tensor_parallel>)
  set_property(TEST example_tensor_parallel PROPERTY ENVIRONMENT
    # Without these, Open MPI refuses to start in a container or on a single core.
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    # Under a sanitizer, UCX's hooks on memory crash, and MPI's plug-ins leak.
    UCX_MEM_EVENTS=no ASAN_OPTIONS=detect_leaks=0)
else()
  skip_example(tensor_parallel)
endif()
