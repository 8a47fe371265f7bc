// Cross-entropy from logits, averaged over the rows whose target is not -100.
// integers below: 8192

!logits = tensor<4096x8192xf32>
!per_row = tensor<4096xf32>
#element = affine_map<(r, c) -> (r, c)>
#its_row = affine_map<(r, c) -> (r)>
#row = affine_map<(r) -> (r)>
#whole = affine_map<(r) -> ()>
#scalar = affine_map<() -> ()>

func.func @cross_entropy(%x: !logits, %targets: tensor<4096xi64>) -> tensor<f32> {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %lowest = arith.constant 0xFF800000 : f32
  %first = arith.constant 0 : i64
  %ignore = arith.constant -100 : i64
  %per_row = tensor.empty() : !per_row
  %lowests = linalg.fill ins(%lowest : f32) outs(%per_row : !per_row) -> !per_row
  %peaks = linalg.reduce { arith.maxnumf } ins(%x : !logits) outs(%lowests : !per_row)
      dimensions = [1]

  %zeros = linalg.fill ins(%zero : f32) outs(%per_row : !per_row) -> !per_row
  %masses = linalg.generic {
      indexing_maps = [#element, #its_row, #its_row], iterator_types = ["parallel", "reduction"]}
      ins(%x, %peaks : !logits, !per_row) outs(%zeros : !per_row) {
  ^bb0(%logit: f32, %peak: f32, %so_far: f32):
    %below = arith.subf %logit, %peak : f32
    %weight = math.exp %below : f32
    %next = arith.addf %so_far, %weight : f32
    linalg.yield %next : f32
  } -> !per_row

  %scalar = tensor.empty() : tensor<f32>
  %start = linalg.fill ins(%zero : f32) outs(%scalar : tensor<f32>) -> tensor<f32>
  %total = linalg.generic {
      indexing_maps = [#row, #row, #row, #whole], iterator_types = ["reduction"]}
      ins(%targets, %peaks, %masses : tensor<4096xi64>, !per_row, !per_row)
      outs(%start : tensor<f32>) {
  ^bb0(%target: i64, %peak: f32, %mass: f32, %so_far: f32):
    %counts = arith.cmpi ne, %target, %ignore : i64
    %in_range = arith.select %counts, %target, %first : i64
    %r = linalg.index 0 : index
    %c = arith.index_cast %in_range : i64 to index
    %logit = tensor.extract %x[%r, %c] : !logits
    %below = arith.subf %logit, %peak : f32
    %log_mass = math.log %mass : f32
    %loss = arith.subf %log_mass, %below : f32
    %counted = arith.select %counts, %loss, %zero : f32
    %next = arith.addf %so_far, %counted : f32
    linalg.yield %next : f32
  } -> tensor<f32>

  %rows = linalg.generic {indexing_maps = [#row, #whole], iterator_types = ["reduction"]}
      ins(%targets : tensor<4096xi64>) outs(%start : tensor<f32>) {
  ^bb0(%target: i64, %so_far: f32):
    %counts = arith.cmpi ne, %target, %ignore : i64
    %counted = arith.select %counts, %one, %zero : f32
    %next = arith.addf %so_far, %counted : f32
    linalg.yield %next : f32
  } -> tensor<f32>

  %mean = linalg.generic {indexing_maps = [#scalar, #scalar, #scalar], iterator_types = []}
      ins(%total, %rows : tensor<f32>, tensor<f32>) outs(%scalar : tensor<f32>) {
  ^bb0(%sum: f32, %count: f32, %unused: f32):
    %ratio = arith.divf %sum, %count : f32
    linalg.yield %ratio : f32
  } -> tensor<f32>
  return %mean : tensor<f32>
}
