kiln_component(gpu
  USES codegen
  PRIVATE fmt::fmt kiln_llvm)
