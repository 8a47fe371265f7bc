// One token through a linear layer of 4-bit weights, with an f16 scale for each 128 of them.
// A byte holds two neighbours, the first in its low half. A weight is (bits - 8) * scale.

!input = tensor<1x8192xf32>
!bytes = tensor<28672x4096xi8>
!scales = tensor<28672x64xf16>
!weights = tensor<28672x8192xf32>
!sums = tensor<1x28672xf32>
#by_row = affine_map<(m, n, k) -> (m, k)>
#by_column = affine_map<(m, n, k) -> (n, k)>
#sum = affine_map<(m, n, k) -> (m, n)>
#element = affine_map<(m, n) -> (m, n)>
#pair = affine_map<(n, k) -> (n, k floordiv 2)>
#group = affine_map<(n, k) -> (n, k floordiv 128)>

func.func @matvec_i4_g128(%x: !input, %bytes: !bytes, %scales: !scales) -> !sums {
  %two = arith.constant 2 : index
  %four = arith.constant 4 : i32
  %eight = arith.constant 8 : i32
  %low_half = arith.constant 15 : i32
  %w_space = tensor.empty() : !weights
  %w = linalg.generic {
      indexing_maps = [#pair, #group, #element], iterator_types = ["parallel", "parallel"]}
      ins(%bytes, %scales : !bytes, !scales) outs(%w_space : !weights) {
  ^bb0(%byte: i8, %narrow_scale: f16, %unused: f32):
    %k = linalg.index 1 : index
    %parity = arith.remui %k, %two : index
    %half = arith.index_cast %parity : index to i32
    %shift = arith.muli %half, %four : i32
    %both = arith.extui %byte : i8 to i32
    %shifted = arith.shrui %both, %shift : i32
    %bits = arith.andi %shifted, %low_half : i32
    %centred = arith.subi %bits, %eight : i32
    %steps = arith.sitofp %centred : i32 to f32
    %scale = arith.extf %narrow_scale : f16 to f32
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
