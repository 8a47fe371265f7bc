// The same as attention_f32, in half precision.
#queries = affine_map<(head, query, key, step, column) -> (head, query, step)>
#keys = affine_map<(head, query, key, step, column) -> (head, key, step)>
#values = affine_map<(head, query, key, step, column) -> (head, key, column)>
#scalar = affine_map<(head, query, key, step, column) -> ()>
#results = affine_map<(head, query, key, step, column) -> (head, query, column)>

func.func @attention_f16(%queries: tensor<16x1024x64xf16>, %keys: tensor<16x1024x64xf16>,
    %values: tensor<16x1024x64xf16>) -> tensor<16x1024x64xf16> {
  %factor = arith.constant 0.125 : f32
  %room = tensor.empty() : tensor<16x1024x64xf16>
  %mixed = iree_linalg_ext.attention
      <indexing_maps = [#queries, #keys, #values, #scalar, #results]>
      ins(%queries, %keys, %values, %factor
          : tensor<16x1024x64xf16>, tensor<16x1024x64xf16>, tensor<16x1024x64xf16>, f32)
      outs(%room : tensor<16x1024x64xf16>) {
    ^bb0(%logit: f32):
      iree_linalg_ext.yield %logit : f32
  } -> tensor<16x1024x64xf16>
  return %mixed : tensor<16x1024x64xf16>
}
