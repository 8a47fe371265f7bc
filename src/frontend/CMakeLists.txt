kiln_component(frontend
  USES ir
  PRIVATE fmt::fmt kiln_llvm)
