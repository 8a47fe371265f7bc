// Sixteen heads in which every query sees every key.
#queries = affine_map<(head, query, key, step, column) -> (head, query, step)>
#keys = affine_map<(head, query, key, step, column) -> (head, key, step)>
#values = affine_map<(head, query, key, step, column) -> (head, key, column)>
#scalar = affine_map<(head, query, key, step, column) -> ()>
#results = affine_map<(head, query, key, step, column) -> (head, query, column)>

func.func @attention_f32(%queries: tensor<16x1024x64xf32>, %keys: tensor<16x1024x64xf32>,
    %values: tensor<16x1024x64xf32>) -> tensor<16x1024x64xf32> {
  %factor = arith.constant 0.125 : f32
  %room = tensor.empty() : tensor<16x1024x64xf32>
  %mixed = iree_linalg_ext.attention
      <indexing_maps = [#queries, #keys, #values, #scalar, #results]>
      ins(%queries, %keys, %values, %factor
          : tensor<16x1024x64xf32>, tensor<16x1024x64xf32>, tensor<16x1024x64xf32>, f32)
      outs(%room : tensor<16x1024x64xf32>) {
    ^bb0(%logit: f32):
      iree_linalg_ext.yield %logit : f32
  } -> tensor<16x1024x64xf32>
  return %mixed : tensor<16x1024x64xf32>
}
