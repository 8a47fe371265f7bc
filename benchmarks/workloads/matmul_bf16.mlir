// A product of bf16 matrices, summed and returned in f32.

!operand = tensor<1024x1024xbf16>
!result = tensor<1024x1024xf32>

func.func @matmul_bf16(%a: !operand, %b: !operand) -> !result {
  %zero = arith.constant 0.0 : f32
  %space = tensor.empty() : !result
  %nothing = linalg.fill ins(%zero : f32) outs(%space : !result) -> !result
  %c = linalg.matmul ins(%a, %b : !operand, !operand) outs(%nothing : !result) -> !result
  return %c : !result
}
