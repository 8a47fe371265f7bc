# The extension kiln._core. `pip install .` builds it, with the options in pyproject.toml.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)
find_path(KILN_DLPACK_HEADERS dlpack/dlpack.h REQUIRED DOC "The directory that holds dlpack/")

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(kiln_python NB_DOMAIN kiln NB_SUPPRESS_WARNINGS ${sources})
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # not to be linted
kiln_target_defaults(kiln_python)
target_include_directories(kiln_python SYSTEM PRIVATE ${KILN_DLPACK_HEADERS})
target_link_libraries(kiln_python PRIVATE
  kiln_check kiln_driver kiln_frontend kiln_ops kiln_runtime kiln_tune fmt::fmt ${CMAKE_DL_LIBS})

# Only the entry point is exported, so that this LLVM never meets another, such as Triton's.
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: PyInit__core; local: *; };\n")
target_link_options(kiln_python PRIVATE LINKER:--version-script=${exports},--as-needed)
set_target_properties(kiln_python PROPERTIES OUTPUT_NAME _core INSTALL_RPATH_USE_LINK_PATH ON)

install(TARGETS kiln_python LIBRARY DESTINATION kiln)
