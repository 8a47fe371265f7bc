kiln_component(codegen
  SOURCES emit_kernel.cpp emit_memory.cpp emit_scalar.cpp module.cpp
  USES passes
  PRIVATE fmt::fmt kiln_llvm)
