kiln_component(interp
  USES ir
  PRIVATE fmt::fmt)
