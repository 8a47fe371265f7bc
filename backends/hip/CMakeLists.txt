kiln_component(hip
  SOURCES chips.cpp link.cpp
  USES gpu
  PRIVATE fmt::fmt kiln_llvm)
if(TARGET kiln_lld)
  target_link_libraries(kiln_hip PRIVATE kiln_lld)
  target_compile_definitions(kiln_hip PRIVATE KILN_HAS_LLD)
endif()
