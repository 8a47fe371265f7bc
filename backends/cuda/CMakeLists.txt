kiln_component(cuda
  SOURCES assemble.cpp chips.cpp hopper.cpp
  USES gpu runtime
  PRIVATE fmt::fmt kiln_llvm)
