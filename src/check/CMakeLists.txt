kiln_component(check
  USES driver interp ir
  PRIVATE fmt::fmt)
