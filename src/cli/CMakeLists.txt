find_package(CLI11 REQUIRED)

kiln_component(cli
  SOURCES explain.cpp explain_page.cpp reproducer.cpp
  USES check driver interp ir runner tune
  PRIVATE fmt::fmt)

add_executable(kiln main.cpp commands.cpp debug_commands.cpp progress.cpp
  tune_command.cpp)
target_link_libraries(kiln PRIVATE kiln_cli CLI11::CLI11 fmt::fmt)
kiln_target_defaults(kiln)
set_target_properties(kiln PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Optimizing CLI11's templates takes half a minute, and saves no time that can be measured.
set_source_files_properties(main.cpp PROPERTIES COMPILE_OPTIONS -O0)
