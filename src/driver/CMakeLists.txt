kiln_component(driver
  SOURCES compile.cpp interp_executor.cpp launch_plan.cpp pipeline.cpp
  USES frontend interp ir passes runtime
  PRIVATE fmt::fmt)

# ---- Placeholders for the parts that are not written yet. Delete this block with pending.cpp, and
# add `cpu` to USES above. ----
target_sources(kiln_driver PRIVATE pending.cpp)
get_target_property(pass_sources kiln_passes SOURCES)
set(pending "")
foreach(pass unify_sizes set_accumulators simplify inline_producers relax_arithmetic
    split_reduction fuse keep_rows tile expand_math vectorize)
  # A weak definition would keep the linker from taking the real one out of its archive.
  if(NOT pass_sources MATCHES "(^|[;/])${pass}\\.cpp")
    string(APPEND pending " PENDING_PASS(${pass})")
  endif()
endforeach()
if(TARGET kiln_cpu)
  target_link_libraries(kiln_driver PUBLIC kiln_cpu)
else()
  target_include_directories(kiln_driver PUBLIC ${PROJECT_SOURCE_DIR}/backends)
  string(APPEND pending " PENDING_CPU")
endif()
set_source_files_properties(pending.cpp PROPERTIES COMPILE_DEFINITIONS "KILN_PENDING=${pending}")
# ---- End of the placeholders ----

# What users link: the whole library, behind the public headers alone.
add_library(kiln_api INTERFACE)
target_include_directories(kiln_api INTERFACE ${PROJECT_SOURCE_DIR}/include)
target_compile_features(kiln_api INTERFACE cxx_std_20)
target_link_libraries(kiln_api INTERFACE $<LINK_ONLY:kiln_driver>)
add_library(kiln::kiln ALIAS kiln_api)
