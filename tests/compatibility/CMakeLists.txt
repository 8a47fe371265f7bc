# What users of each release wrote and saved, which every later version must go on accepting.
# docs/compatibility.md states the promise.
#
# The files that say so are frozen: if one fails, mend kiln and not the test. A program changes
# only by an upgrade step of CHANGELOG.md, and text.cpp applies those to the stored text as it reads
# it. The files here are 0.1's, and each later release has a folder of its own.
add_executable(compatibility_builder builder.cpp)
add_executable(compatibility_calling calling.cpp)
add_executable(compatibility_text text.cpp)
add_executable(compatibility_0_2 0.2/api.cpp)
add_executable(compatibility_c c_api.c)
set_target_properties(compatibility_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF LINKER_LANGUAGE CXX)
target_compile_options(compatibility_c PRIVATE -Wpedantic)

foreach(program builder calling text c 0_2)
  set(target compatibility_${program})
  target_link_libraries(${target} PRIVATE $<IF:$<STREQUAL:${program},c>,kiln::runtime,kiln::kiln>)
  kiln_target_defaults(${target})
  target_compile_options(${target} PRIVATE -O0)
  add_test(NAME ${target} COMMAND ${target} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
endforeach()

add_test(NAME compatibility_flags
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/flags $<TARGET_FILE:kiln::command> $<TARGET_FILE:kiln::run_command>)

add_test(NAME compatibility_0_2_flags
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/0.2/flags $<TARGET_FILE:kiln::command>)
set_tests_properties(compatibility_0_2 PROPERTIES WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/0.2)

# Writes the saved modules of this version, which must not happen once it is released.
add_custom_target(compatibility_modules
  COMMAND kiln compile forms.kiln -o forms.kmod --target cpu:x86-64,cpu:x86-64-v3,cpu:cortex-a53
  COMMAND kiln compile forms.kiln -o forms_gpu.kmod --target sim:sm_90
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/0.2)
