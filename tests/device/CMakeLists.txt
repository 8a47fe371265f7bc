add_subdirectory(doubles)

# The doubles are loaded as the test starts, so the runtime's dlopen finds them and no real driver.
kiln_test(device
  SOURCES runtime_test.cpp simulated_test.cpp
  LIBRARIES kiln_driver kiln_runner kiln_llvm
    -Wl,--push-state,--no-as-needed fake_cuda fake_hip -Wl,--pop-state)

find_path(KILN_CUDA_HEADERS cuda.h PATHS ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES include)
find_path(KILN_HIP_HEADERS hip/hip_runtime_api.h PATHS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES include)
foreach(vendor cuda hip)
  string(TOUPPER KILN_${vendor}_HEADERS headers)
  if(NOT ${headers})
    add_test(NAME ${vendor}_header COMMAND false)
    set_tests_properties(${vendor}_header PROPERTIES DISABLED ON)
    continue()
  endif()
  kiln_test(${vendor}_header SOURCES ${vendor}_header_test.cpp LIBRARIES kiln_${vendor} kiln_runtime)
  target_include_directories(${vendor}_header_test SYSTEM PRIVATE ${${headers}})
  target_compile_definitions(${vendor}_header_test PRIVATE
    __HIP_PLATFORM_AMD__ __HIP_DISABLE_CPP_FUNCTIONS__)
endforeach()
