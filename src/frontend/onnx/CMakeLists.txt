kiln_component(onnx
  USES ops
  PRIVATE fmt::fmt kiln_protozero)
