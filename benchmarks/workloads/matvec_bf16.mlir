// One token through a linear layer. The sums are in f32, and are rounded once.

!input = tensor<1x4096xbf16>
!weights = tensor<14336x4096xbf16>
!sums = tensor<1x14336xf32>
!output = tensor<1x14336xbf16>
#by_row = affine_map<(m, n, k) -> (m, k)>
#by_column = affine_map<(m, n, k) -> (n, k)>
#sum = affine_map<(m, n, k) -> (m, n)>
#element = affine_map<(m, n) -> (m, n)>

func.func @matvec_bf16(%x: !input, %w: !weights) -> !output {
  %zero = arith.constant 0.0 : f32
  %space = tensor.empty() : !sums
  %nothing = linalg.fill ins(%zero : f32) outs(%space : !sums) -> !sums
  %sums = linalg.matmul indexing_maps = [#by_row, #by_column, #sum]
      ins(%x, %w : !input, !weights) outs(%nothing : !sums) -> !sums
  %y_space = tensor.empty() : !output
  %y = linalg.generic {
      indexing_maps = [#element, #element], iterator_types = ["parallel", "parallel"]}
      ins(%sums : !sums) outs(%y_space : !output) {
  ^bb0(%sum: f32, %unused: bf16):
    %rounded = arith.truncf %sum : f32 to bf16
    linalg.yield %rounded : bf16
  } -> !output
  return %y : !output
}
