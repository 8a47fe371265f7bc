// A square matrix product.

!operand = tensor<1024x1024xf32>
!result = tensor<1024x1024xf32>

func.func @matmul_f32(%a: !operand, %b: !operand) -> !result {
  %zero = arith.constant 0.0 : f32
  %space = tensor.empty() : !result
  %nothing = linalg.fill ins(%zero : f32) outs(%space : !result) -> !result
  %c = linalg.matmul ins(%a, %b : !operand, !operand) outs(%nothing : !result) -> !result
  return %c : !result
}
