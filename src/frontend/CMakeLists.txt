file(GLOB sources CONFIGURE_DEPENDS *.cpp builder/*.cpp mlir/*.cpp)  # onnx/ is a library of its own
kiln_component(frontend
  SOURCES ${sources}
  USES ir runtime
  PRIVATE fmt::fmt kiln_llvm)
