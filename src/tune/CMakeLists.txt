kiln_component(tune
  USES driver ir runtime
  PRIVATE fmt::fmt)
