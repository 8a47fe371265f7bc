find_package(Threads REQUIRED)

if(TARGET fmt::fmt)
  # A project that includes this one has chosen its fmt.
elseif(KILN_BUILD_COMPILER)
  find_package(fmt 9 REQUIRED)
else()
  # From fmt's headers alone, the runtime has no library to ship with it or to cross-compile first.
  find_path(KILN_FMT_HEADERS fmt/format.h REQUIRED DOC "The directory that holds fmt/format.h")
  add_library(fmt::fmt INTERFACE IMPORTED)
  target_include_directories(fmt::fmt INTERFACE ${KILN_FMT_HEADERS})
  target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)
endif()

if(NOT KILN_BUILD_COMPILER)
  return()
endif()

find_path(KILN_PROTOZERO_HEADERS protozero/pbf_reader.hpp REQUIRED
  DOC "The directory that holds protozero/, which decodes ONNX files")
add_library(kiln_protozero INTERFACE)
target_include_directories(kiln_protozero SYSTEM INTERFACE ${KILN_PROTOZERO_HEADERS})

# LLVM is found through llvm-config. Its CMake package has one set of names for all versions, so it
# would clash with the LLVM of a project that includes this one.
set(kiln_llvm_version 22)

function(kiln_check_llvm_version result program)
  execute_process(COMMAND ${program} --version OUTPUT_VARIABLE version ERROR_QUIET)
  if(NOT version MATCHES "^${kiln_llvm_version}\\.")
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_program(KILN_LLVM_CONFIG NAMES llvm-config llvm-config-${kiln_llvm_version}
  VALIDATOR kiln_check_llvm_version DOC "The llvm-config of LLVM ${kiln_llvm_version}")
set(usable ${KILN_LLVM_CONFIG})
kiln_check_llvm_version(usable ${KILN_LLVM_CONFIG})
if(NOT usable)
  message(FATAL_ERROR "kiln's compiler needs LLVM ${kiln_llvm_version}. Set KILN_LLVM_CONFIG to its "
    "llvm-config, or build the runtime alone with -DKILN_BUILD_COMPILER=OFF.")
endif()

# kiln_ask_llvm(RESULT OPTION...) gives the words that llvm-config prints.
function(kiln_ask_llvm result)
  execute_process(COMMAND ${KILN_LLVM_CONFIG} ${ARGN} OUTPUT_VARIABLE answer
    COMMAND_ERROR_IS_FATAL ANY)
  separate_arguments(answer UNIX_COMMAND "${answer}")
  set(${result} ${answer} PARENT_SCOPE)
endfunction()

kiln_ask_llvm(kiln_llvm_includes --includedir)
kiln_ask_llvm(kiln_llvm_directory --libdir)
kiln_ask_llvm(kiln_llvm_mode --shared-mode)
if(KILN_STATIC_LLVM)
  set(kiln_llvm_mode static)
endif()
kiln_ask_llvm(kiln_llvm_libraries --link-${kiln_llvm_mode} --libfiles --system-libs
  all-targets dtlto lto option orcjit passes)
if(kiln_llvm_libraries MATCHES "^[^;]*\\.so$")
  # Debian's is a link into the system's directories, where the loader needs no help to find it.
  file(REAL_PATH ${kiln_llvm_libraries} kiln_llvm_libraries)
elseif(kiln_llvm_libraries MATCHES "[^;]*libPolly\\.a")
  if(NOT EXISTS ${CMAKE_MATCH_0})
    message(FATAL_ERROR "This LLVM's static libraries need ${CMAKE_MATCH_0}. Debian has it in "
      "libpolly-${kiln_llvm_version}-dev.")
  endif()
endif()

add_library(kiln_llvm INTERFACE)
target_include_directories(kiln_llvm SYSTEM INTERFACE ${kiln_llvm_includes})
target_link_libraries(kiln_llvm INTERFACE ${kiln_llvm_libraries})

# LLD's libraries link the kernels of AMD GPUs. The target kiln_lld exists only if they are found.
find_library(KILN_LLD_ELF lldELF PATHS ${kiln_llvm_directory} NO_DEFAULT_PATH)
find_library(KILN_LLD_COMMON lldCommon PATHS ${kiln_llvm_directory} NO_DEFAULT_PATH)
find_library(KILN_ZLIB z)
find_library(KILN_ZSTD zstd)
if(KILN_LLD_ELF AND KILN_LLD_COMMON AND KILN_ZLIB AND KILN_ZSTD
    AND EXISTS ${kiln_llvm_includes}/lld/Common/Driver.h)
  add_library(kiln_lld INTERFACE)
  target_link_libraries(kiln_lld INTERFACE
    ${KILN_LLD_ELF} ${KILN_LLD_COMMON} kiln_llvm ${KILN_ZLIB} ${KILN_ZSTD})
else()
  message(STATUS "kiln: without LLD's libraries, AMD GPUs are not a target")
endif()
