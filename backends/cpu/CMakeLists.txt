kiln_component(cpu
  SOURCES generate.cpp link.cpp machine.cpp
  USES codegen runtime
  PRIVATE fmt::fmt kiln_llvm)
