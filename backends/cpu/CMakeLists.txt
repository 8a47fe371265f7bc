kiln_component(cpu
  SOURCES batches.cpp generate.cpp link.cpp machine.cpp
  USES codegen runtime
  PRIVATE fmt::fmt kiln_llvm)
