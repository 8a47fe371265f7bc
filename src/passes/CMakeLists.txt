kiln_component(passes
  USES ir
  PRIVATE fmt::fmt)
