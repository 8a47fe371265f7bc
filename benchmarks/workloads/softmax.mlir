// Softmax along the rows.

!matrix = tensor<4096x1024xf32>

func.func @softmax(%x: !matrix) -> !matrix {
  %space = tensor.empty() : !matrix
  %y = linalg.softmax dimension(1) ins(%x : !matrix) outs(%space : !matrix) -> !matrix
  return %y : !matrix
}
