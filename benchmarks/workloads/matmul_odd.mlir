// A product whose sizes are unknown until the call, and then fit no tile.
// dynamic sizes: 1023 769 517

!matrix = tensor<?x?xf32>

func.func @matmul_odd(%a: !matrix, %b: !matrix) -> !matrix {
  %first = arith.constant 0 : index
  %second = arith.constant 1 : index
  %rows = tensor.dim %a, %first : !matrix
  %columns = tensor.dim %b, %second : !matrix
  %zero = arith.constant 0.0 : f32
  %space = tensor.empty(%rows, %columns) : !matrix
  %nothing = linalg.fill ins(%zero : f32) outs(%space : !matrix) -> !matrix
  %c = linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%nothing : !matrix) -> !matrix
  return %c : !matrix
}
