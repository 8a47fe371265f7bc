// silu(gate) * up. The activation is computed in f32 and rounded to bf16 before the product.

!matrix = tensor<512x11008xbf16>
#element = affine_map<(r, c) -> (r, c)>

func.func @swiglu(%gate: !matrix, %up: !matrix) -> !matrix {
  %one = arith.constant 1.0 : f32
  %space = tensor.empty() : !matrix
  %y = linalg.generic {
      indexing_maps = [#element, #element, #element], iterator_types = ["parallel", "parallel"]}
      ins(%gate, %up : !matrix, !matrix) outs(%space : !matrix) {
  ^bb0(%g: bf16, %u: bf16, %unused: bf16):
    %x = arith.extf %g : bf16 to f32
    %minus_x = arith.negf %x : f32
    %decay = math.exp %minus_x : f32
    %denominator = arith.addf %one, %decay : f32
    %silu = arith.divf %x, %denominator : f32
    %rounded = arith.truncf %silu : f32 to bf16
    %gated = arith.mulf %rounded, %u : bf16
    linalg.yield %gated : bf16
  } -> !matrix
  return %y : !matrix
}
