kiln_component(driver
  SOURCES compile.cpp interp_executor.cpp launch_plan.cpp pipeline.cpp weight_splitter.cpp
  USES cpu frontend interp ir passes runtime
  PRIVATE fmt::fmt)
