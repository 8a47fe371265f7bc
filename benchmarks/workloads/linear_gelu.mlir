// gelu(x * transpose(w) + b), with the exact GELU.

!input = tensor<512x768xf32>
!weights = tensor<3072x768xf32>
!biases = tensor<3072xf32>
!output = tensor<512x3072xf32>
#by_row = affine_map<(m, n, k) -> (m, k)>
#by_column = affine_map<(m, n, k) -> (n, k)>
#sum = affine_map<(m, n, k) -> (m, n)>
#element = affine_map<(m, n) -> (m, n)>
#column = affine_map<(m, n) -> (n)>

func.func @linear_gelu(%x: !input, %w: !weights, %b: !biases) -> !output {
  %zero = arith.constant 0.0 : f32
  %space = tensor.empty() : !output
  %nothing = linalg.fill ins(%zero : f32) outs(%space : !output) -> !output
  %sums = linalg.matmul indexing_maps = [#by_row, #by_column, #sum]
      ins(%x, %w : !input, !weights) outs(%nothing : !output) -> !output
  %half = arith.constant 0.5 : f32
  %one = arith.constant 1.0 : f32
  %root_two = arith.constant 1.41421354 : f32
  %y = linalg.generic {
      indexing_maps = [#element, #column, #element], iterator_types = ["parallel", "parallel"]}
      ins(%sums, %b : !output, !biases) outs(%space : !output) {
  ^bb0(%sum: f32, %bias: f32, %unused: f32):
    %v = arith.addf %sum, %bias : f32
    %scaled = arith.divf %v, %root_two : f32
    %erf = math.erf %scaled : f32
    %twice = arith.addf %erf, %one : f32
    %probability = arith.mulf %twice, %half : f32
    %gelu = arith.mulf %v, %probability : f32
    linalg.yield %gelu : f32
  } -> !output
  return %y : !output
}
