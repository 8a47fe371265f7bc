// The attention scores of 32 heads: queries times keys, over the root of 128, plus a mask.
// dynamic sizes: 1024 1024 1024 1024

!queries = tensor<32x?x128xf32>
!keys = tensor<32x128x?xf32>
!mask = tensor<1x1x?x?xf32>
!scores = tensor<32x?x?xf32>
#element = affine_map<(h, i, j) -> (h, i, j)>
#any_head = affine_map<(h, i, j) -> (0, 0, i, j)>

func.func @llama_scores(%q: !queries, %k: !keys, %mask: !mask) -> !scores {
  %axis = arith.constant 1 : index
  %length = tensor.dim %q, %axis : !queries
  %zero = arith.constant 0.0 : f32
  %space = tensor.empty(%length, %length) : !scores
  %nothing = linalg.fill ins(%zero : f32) outs(%space : !scores) -> !scores
  %sums = linalg.batch_matmul ins(%q, %k : !queries, !keys) outs(%nothing : !scores) -> !scores
  %root = arith.constant 11.3137083 : f32
  %scores = linalg.generic {
      indexing_maps = [#element, #any_head, #element],
      iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%sums, %mask : !scores, !mask) outs(%space : !scores) {
  ^bb0(%sum: f32, %penalty: f32, %unused: f32):
    %scaled = arith.divf %sum, %root : f32
    %masked = arith.addf %scaled, %penalty : f32
    linalg.yield %masked : f32
  } -> !scores
  return %scores : !scores
}
