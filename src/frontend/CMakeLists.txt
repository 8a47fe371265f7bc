kiln_component(frontend
  USES ir runtime
  PRIVATE fmt::fmt kiln_llvm)
