kiln_component(cpu
  USES codegen runtime
  PRIVATE fmt::fmt kiln_llvm)
