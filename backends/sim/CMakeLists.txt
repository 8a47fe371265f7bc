kiln_component(sim
  SOURCES actions.cpp arithmetic.cpp decode.cpp matrix.cpp memory.cpp share_registers.cpp
    simulator.cpp step_writer.cpp traffic.cpp workgroup.cpp
  USES runtime
  PRIVATE fmt::fmt kiln_llvm)
# Its loops run over the lanes of a warp.
target_compile_options(kiln_sim PRIVATE -ftree-vectorize)
# The runtime refers to it only weakly.
target_link_options(kiln_sim INTERFACE LINKER:--undefined=kiln_open_simulator)
