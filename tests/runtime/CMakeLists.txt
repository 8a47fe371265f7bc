kiln_test(runtime
  SOURCES bind_test.cpp call_test.cpp constants_test.cpp dlpack_test.cpp embedding_test.cpp
          executor_test.cpp host_test.cpp saved_test.cpp strided_test.cpp thread_pool_test.cpp
  LIBRARIES kiln_driver kiln_test_support Threads::Threads)

# It replaces `operator new`, which would hide the other tests' mistakes from the sanitizers.
kiln_test(allocation SOURCES allocation_test.cpp LIBRARIES kiln::kiln)

add_executable(c_test c_test.c)
set_target_properties(c_test PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX)
target_link_libraries(c_test PRIVATE kiln::runtime)
kiln_target_defaults(c_test)
target_compile_options(c_test PRIVATE -Wpedantic)
add_test(NAME c COMMAND c_test)

# A module that every later version must load. Once a release has written version 1, this target
# must not be run again.
set_property(TARGET allocation_test c_test runtime_test APPEND PROPERTY COMPILE_DEFINITIONS
  KILN_VERSION1_MODULE="${CMAKE_CURRENT_SOURCE_DIR}/version1.kmod")
add_custom_target(version1_module
  COMMAND kiln compile version1.kiln -o version1.kmod --weight w --strided x
          --target cpu:x86-64,cpu:x86-64-v3,cpu:cortex-a53
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
