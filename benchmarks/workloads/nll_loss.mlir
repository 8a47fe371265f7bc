// The negative log-likelihood of each row's target, averaged over all rows. Target -100 is ignored.
// integers below: 8192

func.func @nll_loss(%x: tensor<4096x8192xf32>, %targets: tensor<4096xi64>) -> tensor<f32> {
  %zero = arith.constant 0.0 : f32
  %rows = arith.constant 4096.0 : f32
  %first = arith.constant 0 : i64
  %ignore = arith.constant -100 : i64
  %scalar = tensor.empty() : tensor<f32>
  %start = linalg.fill ins(%zero : f32) outs(%scalar : tensor<f32>) -> tensor<f32>
  %mean = linalg.generic {
      indexing_maps = [affine_map<(r) -> (r)>, affine_map<(r) -> ()>],
      iterator_types = ["reduction"]}
      ins(%targets : tensor<4096xi64>) outs(%start : tensor<f32>) {
  ^bb0(%target: i64, %so_far: f32):
    %counts = arith.cmpi ne, %target, %ignore : i64
    %in_range = arith.select %counts, %target, %first : i64
    %r = linalg.index 0 : index
    %c = arith.index_cast %in_range : i64 to index
    %log_p = tensor.extract %x[%r, %c] : tensor<4096x8192xf32>
    %loss = arith.negf %log_p : f32
    %counted = arith.select %counts, %loss, %zero : f32
    %share = arith.divf %counted, %rows : f32
    %next = arith.addf %so_far, %share : f32
    linalg.yield %next : f32
  } -> tensor<f32>
  return %mean : tensor<f32>
}
