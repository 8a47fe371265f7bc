// A decoder's prefill: each query sees the keys up to its own.
#queries = affine_map<(head, query, key, step, column) -> (head, query, step)>
#keys = affine_map<(head, query, key, step, column) -> (head, key, step)>
#values = affine_map<(head, query, key, step, column) -> (head, key, column)>
#scalar = affine_map<(head, query, key, step, column) -> ()>
#pairs = affine_map<(head, query, key, step, column) -> (query, key)>
#results = affine_map<(head, query, key, step, column) -> (head, query, column)>

func.func @attention_causal(%queries: tensor<8x2048x128xbf16>, %keys: tensor<8x2048x128xbf16>,
    %values: tensor<8x2048x128xbf16>) -> tensor<8x2048x128xbf16> {
  %square = tensor.empty() : tensor<2048x2048xi1>
  %visible = linalg.generic {indexing_maps = [affine_map<(query, key) -> (query, key)>],
      iterator_types = ["parallel", "parallel"]} outs(%square : tensor<2048x2048xi1>) {
    ^bb0(%unused: i1):
      %query = linalg.index 0 : index
      %key = linalg.index 1 : index
      %is_past = arith.cmpi ule, %key, %query : index
      linalg.yield %is_past : i1
  } -> tensor<2048x2048xi1>
  %factor = arith.constant 0.088388348 : f32
  %room = tensor.empty() : tensor<8x2048x128xbf16>
  %mixed = iree_linalg_ext.attention
      <indexing_maps = [#queries, #keys, #values, #scalar, #pairs, #results]>
      ins(%queries, %keys, %values, %factor, %visible
          : tensor<8x2048x128xbf16>, tensor<8x2048x128xbf16>, tensor<8x2048x128xbf16>, f32, tensor<2048x2048xi1>)
      outs(%room : tensor<8x2048x128xbf16>) {
    ^bb0(%logit: f32):
      iree_linalg_ext.yield %logit : f32
  } -> tensor<8x2048x128xbf16>
  return %mixed : tensor<8x2048x128xbf16>
}
