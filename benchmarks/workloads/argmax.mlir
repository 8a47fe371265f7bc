// Greedy sampling: the position of each row's first maximum.

!logits = tensor<32x128256xf32>
!values = tensor<32xf32>
!positions = tensor<32xi64>
#element = affine_map<(r, c) -> (r, c)>
#row = affine_map<(r, c) -> (r)>

func.func @argmax(%x: !logits) -> !positions {
  %lowest = arith.constant 0xFF800000 : f32
  %first = arith.constant 0 : i64
  %values = tensor.empty() : !values
  %lowests = linalg.fill ins(%lowest : f32) outs(%values : !values) -> !values
  %positions = tensor.empty() : !positions
  %firsts = linalg.fill ins(%first : i64) outs(%positions : !positions) -> !positions
  %peaks, %winners = linalg.generic {
      indexing_maps = [#element, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !logits) outs(%lowests, %firsts : !values, !positions) {
  ^bb0(%logit: f32, %peak: f32, %winner: i64):
    %c = linalg.index 1 : index
    %here = arith.index_cast %c : index to i64
    %next_peak = arith.maximumf %logit, %peak : f32
    %leads = arith.cmpf ogt, %logit, %peak : f32
    %next_winner = arith.select %leads, %here, %winner : i64
    linalg.yield %next_peak, %next_winner : f32, i64
  } -> (!values, !positions)
  return %winners : !positions
}
