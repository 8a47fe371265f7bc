kiln_component(cpu
  SOURCES generate.cpp jit.cpp machine.cpp
  USES codegen
  PRIVATE fmt::fmt kiln_llvm)
