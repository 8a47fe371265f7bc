kiln_component(sim
  USES runtime
  PRIVATE fmt::fmt kiln_llvm)
# Its loops run over the lanes of a warp.
target_compile_options(kiln_sim PRIVATE -ftree-vectorize)
# The runtime refers to it only weakly.
target_link_options(kiln_sim INTERFACE LINKER:--undefined=kiln_open_simulator)
