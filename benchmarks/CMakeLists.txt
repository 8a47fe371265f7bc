find_package(CLI11 REQUIRED)

add_subdirectory(bundle)

add_executable(kiln_bench kernels/bench.cpp)
target_link_libraries(kiln_bench PRIVATE kiln_cli CLI11::CLI11 fmt::fmt)
target_compile_definitions(kiln_bench PRIVATE
  KILN_WORKLOADS="${CMAKE_CURRENT_SOURCE_DIR}/workloads")
kiln_target_defaults(kiln_bench)
# The timed loops are in kiln_cli, and CLI11 is slow to optimize.
target_compile_options(kiln_bench PRIVATE -O0)

add_library(kiln_race MODULE kernels/race_library.cpp)
target_link_libraries(kiln_race PRIVATE kiln_driver)
kiln_target_defaults(kiln_race)
# kiln's own symbols stay private, so that its calls bind as they do in an executable.
target_link_options(kiln_race PRIVATE LINKER:--exclude-libs,ALL)

# oneDNN races if it is there. `./dev bench` installs it.
set(KILN_ONEDNN ${PROJECT_SOURCE_DIR}/.cache/onednn CACHE PATH "The prefix of oneDNN 3, with OpenMP")
if(EXISTS ${KILN_ONEDNN}/lib/libdnnl.so.3)
  add_library(kiln_race_onednn MODULE kernels/onednn_library.cpp)
  target_include_directories(kiln_race_onednn SYSTEM PRIVATE ${KILN_ONEDNN}/include)
  target_link_libraries(kiln_race_onednn PRIVATE ${KILN_ONEDNN}/lib/libdnnl.so.3)
  kiln_target_defaults(kiln_race_onednn)
  target_compile_options(kiln_race_onednn PRIVATE -O3)
  add_dependencies(kiln_race kiln_race_onednn)
  file(CREATE_LINK ${KILN_ONEDNN} ${CMAKE_CURRENT_BINARY_DIR}/onednn SYMBOLIC)  # for race.py
endif()

# The race is too slow for every change, so at least its programs must stay readable.
file(GLOB workloads CONFIGURE_DEPENDS workloads/*.mlir)
foreach(file ${workloads})
  cmake_path(GET file STEM name)
  add_test(NAME workload_${name}
    COMMAND kiln compile ${file} --entry ${name} --target interp --emit ir -o -)
endforeach()
