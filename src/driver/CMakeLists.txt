kiln_component(driver
  SOURCES compile.cpp interp_executor.cpp launch_plan.cpp pipeline.cpp weight_splitter.cpp
  USES cpu frontend interp ir passes runtime
  PRIVATE fmt::fmt)

# What users link: the whole library, behind the public headers alone.
add_library(kiln_api INTERFACE)
target_include_directories(kiln_api INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(kiln_api INTERFACE cxx_std_20)
target_link_libraries(kiln_api INTERFACE $<LINK_ONLY:kiln_driver>)
add_library(kiln::kiln ALIAS kiln_api)
