kiln_component(runner
  SOURCES bench.cpp call.cpp elements.cpp inputs.cpp limits.cpp npy.cpp output.cpp report.cpp
          saved.cpp
  USES runtime
  PRIVATE fmt::fmt)
# These loops measure the machine, so they must be fast in every kind of build.
set_source_files_properties(limits.cpp PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")

add_executable(kiln-run main.cpp)
target_link_libraries(kiln-run PRIVATE kiln_runner fmt::fmt)
kiln_target_defaults(kiln-run)
set_target_properties(kiln-run PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
