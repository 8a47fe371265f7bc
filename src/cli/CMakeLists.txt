find_package(CLI11 REQUIRED)

kiln_component(cli
  SOURCES array.cpp bench.cpp explain.cpp explain_page.cpp inputs.cpp limits.cpp npy.cpp
    output_file.cpp reproducer.cpp
  USES check driver interp ir runtime
  PRIVATE fmt::fmt)
# These loops measure the machine, so they must be fast in every kind of build.
set_source_files_properties(limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

add_executable(kiln main.cpp commands.cpp debug_commands.cpp)
target_link_libraries(kiln PRIVATE kiln_cli CLI11::CLI11 fmt::fmt)
kiln_target_defaults(kiln)
set_target_properties(kiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Optimizing CLI11's templates takes half a minute, and saves no time that can be measured.
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_OPTIONS -O0
  COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")
