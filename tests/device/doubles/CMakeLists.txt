# These have the vendors' own file names, so they keep to a directory that no other program searches.
add_library(fake_gpu SHARED fake_gpu.cpp)
add_library(fake_cuda SHARED fake_cuda.cpp)
add_library(fake_hip SHARED fake_hip.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(fake_hip PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 6)

# A later HIP, which the runtime could load from here but must not, as the test has loaded its own.
add_library(other_hip MODULE other_hip.cpp)
set_target_properties(other_hip PROPERTIES OUTPUT_NAME amdhip64 SUFFIX .so.7)
add_dependencies(fake_hip other_hip)

# The test brings the simulator, so only headers are needed here.
target_include_directories(fake_gpu PUBLIC ${PROJECT_SOURCE_DIR}/tests
  $<TARGET_PROPERTY:kiln_runtime,INTERFACE_INCLUDE_DIRECTORIES>)
foreach(target fake_gpu fake_cuda fake_hip other_hip)
  kiln_target_defaults(${target})
  # The runtime calls them through pointers of its own types, as it does the real ones.
  target_compile_options(${target} PRIVATE -O0 $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)
endforeach()
target_link_libraries(fake_cuda PUBLIC fake_gpu)
target_link_libraries(fake_hip PUBLIC fake_gpu)

# The CUDA double with a simulator, for the tests of the Python package.
add_library(fake_machine MODULE fake_machine.cpp)
kiln_target_defaults(fake_machine)
target_link_libraries(fake_machine PRIVATE kiln_driver kiln_llvm
  -Wl,--push-state,--no-as-needed fake_cuda -Wl,--pop-state)
