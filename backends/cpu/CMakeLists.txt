kiln_component(cpu
  USES codegen passes runtime
  PRIVATE fmt::fmt kiln_llvm)
