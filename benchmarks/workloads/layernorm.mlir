// Layer normalization along the rows, with the variance taken about the mean.

!matrix = tensor<4096x768xf32>
!per_row = tensor<4096xf32>
!per_column = tensor<768xf32>
#element = affine_map<(r, c) -> (r, c)>
#row = affine_map<(r, c) -> (r)>
#column = affine_map<(r, c) -> (c)>

func.func @layernorm(%x: !matrix, %weights: !per_column, %biases: !per_column) -> !matrix {
  %zero = arith.constant 0.0 : f32
  %columns = arith.constant 768.0 : f32
  %epsilon = arith.constant 1.0e-5 : f32
  %per_row = tensor.empty() : !per_row
  %zeros = linalg.fill ins(%zero : f32) outs(%per_row : !per_row) -> !per_row
  %totals = linalg.reduce { arith.addf } ins(%x : !matrix) outs(%zeros : !per_row) dimensions = [1]

  %spreads = linalg.generic {
      indexing_maps = [#element, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x, %totals : !matrix, !per_row) outs(%zeros : !per_row) {
  ^bb0(%value: f32, %total: f32, %so_far: f32):
    %mean = arith.divf %total, %columns : f32
    %deviation = arith.subf %value, %mean : f32
    %square = arith.mulf %deviation, %deviation : f32
    %next = arith.addf %so_far, %square : f32
    linalg.yield %next : f32
  } -> !per_row

  %space = tensor.empty() : !matrix
  %y = linalg.generic {
      indexing_maps = [#element, #row, #row, #column, #column, #element],
      iterator_types = ["parallel", "parallel"]}
      ins(%x, %totals, %spreads, %weights, %biases
          : !matrix, !per_row, !per_row, !per_column, !per_column)
      outs(%space : !matrix) {
  ^bb0(%value: f32, %total: f32, %spread: f32, %weight: f32, %bias: f32, %unused: f32):
    %mean = arith.divf %total, %columns : f32
    %variance = arith.divf %spread, %columns : f32
    %padded = arith.addf %variance, %epsilon : f32
    %gain = math.rsqrt %padded : f32
    %deviation = arith.subf %value, %mean : f32
    %unit = arith.mulf %deviation, %gain : f32
    %weighted = arith.mulf %unit, %weight : f32
    %shifted = arith.addf %weighted, %bias : f32
    linalg.yield %shifted : f32
  } -> !matrix
  return %y : !matrix
}
