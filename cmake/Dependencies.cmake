find_package(Threads REQUIRED)
find_package(fmt 9 REQUIRED)

# LLVM's version file matches on the minor version too, and Debian keeps each major in its own prefix.
find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
add_library(kiln_llvm INTERFACE)
target_include_directories(kiln_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
if(TARGET LLVM)
  target_link_libraries(kiln_llvm INTERFACE LLVM)
else()
  llvm_map_components_to_libnames(kiln_llvm_components OrcJIT Passes X86 AArch64)
  target_link_libraries(kiln_llvm INTERFACE ${kiln_llvm_components})
endif()
