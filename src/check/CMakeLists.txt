kiln_component(check
  SOURCES check.cpp random_inputs.cpp resize.cpp shrink.cpp sizes.cpp stages.cpp
  USES driver interp ir
  PRIVATE fmt::fmt)
