kiln_component(ir
  PRIVATE fmt::fmt kiln_llvm)
