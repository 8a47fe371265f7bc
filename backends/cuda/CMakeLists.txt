kiln_component(cuda
  SOURCES chips.cpp
  USES gpu
  PRIVATE kiln_llvm)
