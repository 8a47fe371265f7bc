// A scaled residual add, RMSNorm, and saturating quantization to 8 bits. Returns all three stages.
// dynamic sizes: 8

!bf16s = tensor<4x?x32x4096xbf16>
!f32s = tensor<4x?x32x4096xf32>
!f8s = tensor<4x?x32x4096xf8E4M3FNUZ>
!per_token = tensor<4x?x32xf32>
#element = affine_map<(b, s, t, c) -> (b, s, t, c)>
#token = affine_map<(b, s, t, c) -> (b, s, t)>
#channel = affine_map<(b, s, t, c) -> (c)>
#scalar = affine_map<(b, s, t, c) -> ()>

func.func @rmsnorm_fp8(%residual: !bf16s, %update: !f32s, %scale: tensor<f32>,
                       %weights: tensor<4096xbf16>, %step: tensor<f32>) -> (!f32s, !f32s, !f8s) {
  %zero = arith.constant 0.0 : f32
  %channels = arith.constant 4096.0 : f32
  %epsilon = arith.constant 1.0e-5 : f32
  %floor = arith.constant -240.0 : f32
  %ceiling = arith.constant 240.0 : f32
  %axis = arith.constant 1 : index
  %blocks = tensor.dim %residual, %axis : !bf16s

  %wide = tensor.empty(%blocks) : !f32s
  %hidden = linalg.generic {
      indexing_maps = [#element, #element, #scalar, #element],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%residual, %update, %scale : !bf16s, !f32s, tensor<f32>) outs(%wide : !f32s) {
  ^bb0(%r: bf16, %u: f32, %s: f32, %unused: f32):
    %old = arith.extf %r : bf16 to f32
    %change = arith.mulf %u, %s : f32
    %x = arith.addf %old, %change : f32
    linalg.yield %x : f32
  } -> !f32s

  %per_token = tensor.empty(%blocks) : !per_token
  %zeros = linalg.fill ins(%zero : f32) outs(%per_token : !per_token) -> !per_token
  %energies = linalg.reduce ins(%hidden : !f32s) outs(%zeros : !per_token) dimensions = [3]
    (%x: f32, %so_far: f32) {
      %square = arith.mulf %x, %x : f32
      %next = arith.addf %so_far, %square : f32
      linalg.yield %next : f32
    }

  %narrow = tensor.empty(%blocks) : !f8s
  %normalized, %quantized = linalg.generic {
      indexing_maps = [#element, #token, #channel, #scalar, #element, #element],
      iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%hidden, %energies, %weights, %step : !f32s, !per_token, tensor<4096xbf16>, tensor<f32>)
      outs(%wide, %narrow : !f32s, !f8s) {
  ^bb0(%x: f32, %energy: f32, %w: bf16, %d: f32, %unused_y: f32, %unused_q: f8E4M3FNUZ):
    %power = arith.divf %energy, %channels : f32
    %padded = arith.addf %power, %epsilon : f32
    %gain = math.rsqrt %padded : f32
    %unit = arith.mulf %x, %gain : f32
    %weight = arith.extf %w : bf16 to f32
    %y = arith.mulf %unit, %weight : f32
    %steps = arith.divf %y, %d : f32
    %too_low = arith.cmpf olt, %steps, %floor : f32
    %raised = arith.select %too_low, %floor, %steps : f32
    %too_high = arith.cmpf ogt, %raised, %ceiling : f32
    %saturated = arith.select %too_high, %ceiling, %raised : f32
    %q = arith.truncf %saturated : f32 to f8E4M3FNUZ
    linalg.yield %y, %q : f32, f8E4M3FNUZ
  } -> (!f32s, !f8s)
  return %hidden, %normalized, %quantized : !f32s, !f32s, !f8s
}
