// The log of the f16 softmax of each sequence's last token. Length 0 means the whole sequence.
// dynamic sizes: 16
// integers below: 17

!logits = tensor<4x?x128256xf16>
!f32s = tensor<4x128256xf32>
!f16s = tensor<4x128256xf16>
#element = affine_map<(b, v) -> (b, v)>
#sequence = affine_map<(b, v) -> (b)>

func.func @gather_softmax(%x: !logits, %lengths: tensor<4xi64>) -> !f16s {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %tokens = tensor.dim %x, %one : !logits

  %wide = tensor.empty() : !f32s
  %last = linalg.generic {
      indexing_maps = [#sequence, #element], iterator_types = ["parallel", "parallel"]}
      ins(%lengths : tensor<4xi64>) outs(%wide : !f32s) {
  ^bb0(%given: i64, %unused: f32):
    %n = arith.index_cast %given : i64 to index
    %wraps = arith.cmpi eq, %n, %zero : index
    %length = arith.select %wraps, %tokens, %n : index
    %b = linalg.index 0 : index
    %t = arith.subi %length, %one : index
    %v = linalg.index 1 : index
    %logit = tensor.extract %x[%b, %t, %v] : !logits
    %widened = arith.extf %logit : f16 to f32
    linalg.yield %widened : f32
  } -> !f32s

  %probabilities = linalg.softmax dimension(1) ins(%last : !f32s) outs(%wide : !f32s) -> !f32s

  %narrow = tensor.empty() : !f16s
  %logs = linalg.generic {
      indexing_maps = [#element, #element], iterator_types = ["parallel", "parallel"]}
      ins(%probabilities : !f32s) outs(%narrow : !f16s) {
  ^bb0(%p: f32, %unused: f16):
    %rounded = arith.truncf %p : f32 to f16
    %log_p = math.log %rounded : f16
    linalg.yield %log_p : f16
  } -> !f16s
  return %logs : !f16s
}
