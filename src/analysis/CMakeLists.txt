kiln_component(analysis
  USES ir)
