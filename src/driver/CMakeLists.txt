kiln_component(driver
  USES cpu cuda frontend hip interp ir passes runtime sim
  PRIVATE fmt::fmt kiln_llvm)
