kiln_component(codegen
  USES passes
  PRIVATE fmt::fmt kiln_llvm)
