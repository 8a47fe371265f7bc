kiln_component(passes
  SOURCES
    plan_memory.cpp
  USES ir
  PRIVATE fmt::fmt)
