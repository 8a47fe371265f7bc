// A product of signed bytes, summed in i32.

!operand = tensor<1024x1024xi8>
!result = tensor<1024x1024xi32>

func.func @matmul_i8(%a: !operand, %b: !operand) -> !result {
  %zero = arith.constant 0 : i32
  %space = tensor.empty() : !result
  %nothing = linalg.fill ins(%zero : i32) outs(%space : !result) -> !result
  %c = linalg.matmul ins(%a, %b : !operand, !operand) outs(%nothing : !result) -> !result
  return %c : !result
}
