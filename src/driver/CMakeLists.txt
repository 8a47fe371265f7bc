kiln_component(driver
  SOURCES
    cache.cpp
    compile.cpp
    constant_folder.cpp
    constants.cpp
    interp_executor.cpp
    launch_plan.cpp
    pipeline.cpp
    strided.cpp
    targets.cpp
    weight_splitter.cpp
  USES cpu cuda frontend hip interp ir passes runtime sim
  PRIVATE fmt::fmt kiln_llvm)
target_compile_definitions(kiln_driver PRIVATE KILN_VERSION="${PROJECT_VERSION}")
