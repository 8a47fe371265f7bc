// One token through a linear layer whose weights are signed bytes, with a scale for each row.

!input = tensor<1x8192xf32>
!bytes = tensor<14336x8192xi8>
!scales = tensor<14336xf32>
!weights = tensor<14336x8192xf32>
!sums = tensor<1x14336xf32>
#by_row = affine_map<(m, n, k) -> (m, k)>
#by_column = affine_map<(m, n, k) -> (n, k)>
#sum = affine_map<(m, n, k) -> (m, n)>
#element = affine_map<(m, n) -> (m, n)>
#row = affine_map<(m, n) -> (m)>

func.func @matvec_i8(%x: !input, %bytes: !bytes, %scales: !scales) -> !sums {
  %w_space = tensor.empty() : !weights
  %w = linalg.generic {
      indexing_maps = [#element, #row, #element], iterator_types = ["parallel", "parallel"]}
      ins(%bytes, %scales : !bytes, !scales) outs(%w_space : !weights) {
  ^bb0(%byte: i8, %scale: f32, %unused: f32):
    %steps = arith.sitofp %byte : i8 to f32
    %weight = arith.mulf %steps, %scale : f32
    linalg.yield %weight : f32
  } -> !weights
  %zero = arith.constant 0.0 : f32
  %space = tensor.empty() : !sums
  %nothing = linalg.fill ins(%zero : f32) outs(%space : !sums) -> !sums
  %sums = linalg.matmul indexing_maps = [#by_row, #by_column, #sum]
      ins(%x, %w : !input, !weights) outs(%nothing : !sums) -> !sums
  return %sums : !sums
}
