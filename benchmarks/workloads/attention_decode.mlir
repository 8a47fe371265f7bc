// One new token against a cache of keys and values.
// dynamic sizes: 4096 4096
#queries = affine_map<(head, query, key, step, column) -> (head, query, step)>
#keys = affine_map<(head, query, key, step, column) -> (head, key, step)>
#values = affine_map<(head, query, key, step, column) -> (head, key, column)>
#scalar = affine_map<(head, query, key, step, column) -> ()>
#results = affine_map<(head, query, key, step, column) -> (head, query, column)>

func.func @attention_decode(%queries: tensor<32x1x128xf16>, %keys: tensor<32x?x128xf16>,
    %values: tensor<32x?x128xf16>) -> tensor<32x1x128xf16> {
  %factor = arith.constant 0.088388348 : f32
  %room = tensor.empty() : tensor<32x1x128xf16>
  %mixed = iree_linalg_ext.attention
      <indexing_maps = [#queries, #keys, #values, #scalar, #results]>
      ins(%queries, %keys, %values, %factor
          : tensor<32x1x128xf16>, tensor<32x?x128xf16>, tensor<32x?x128xf16>, f32)
      outs(%room : tensor<32x1x128xf16>) {
    ^bb0(%logit: f32):
      iree_linalg_ext.yield %logit : f32
  } -> tensor<32x1x128xf16>
  return %mixed : tensor<32x1x128xf16>
}
