kiln_component(ops
  USES frontend
  PRIVATE fmt::fmt)
