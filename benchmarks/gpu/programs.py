"""Programs in kiln text, at any size, for the scripts that need a GPU's sizes."""


def product(m: int, n: int, k: int, epilogue: bool = False) -> str:
    """In bf16. With `epilogue`, it takes a bias and applies SiLU."""
    finish = "%s = %p[m, n] + fcast<f32>(%bias[n])  yield fcast<bf16>(%s / (1 + exp(-%s)))"
    return f"""
func @main(%a: bf16[{m}, {k}], %b: bf16[{k}, {n}]{f", %bias: bf16[{n}]" if epilogue else ""})
    -> bf16[{m}, {n}] {{
  %p = reduce fma (m < {m}, n < {n}; k < {k}) from f32(0) {{
    fcast<f32>(%a[m, k]) * fcast<f32>(%b[k, n])
  }}
  %y = generic (m < {m}, n < {n}) {{ {finish if epilogue else "fcast<bf16>(%p[m, n])"} }}
  return %y
}}"""


def attention(heads: int, tokens: int, size: int, causal: bool = False, keys: int = 0) -> str:
    tensor = f"f16[{heads}, {tokens}, {size}]"
    keys = keys or tokens
    other = f"f16[{heads}, {keys}, {size}]"
    score = f"%dot * {size**-0.5}"
    return f"""
func @main(%q: {tensor}, %k: {other}, %v: {other}) -> {tensor} {{
  %wide = attention (h < {heads}, i < {tokens}, n < {size}; j < {keys}) from f32(0) {{
    %dot = lanes (d < {size}) add from f32(0) {{
      fcast<f32>(%q[h, i, d]) * fcast<f32>(%k[h, j, d])
    }}
    yield {f"select(sle(j, i), {score}, f32(-inf))" if causal else score}, fcast<f32>(%v[h, j, n])
  }}
  %y = generic (h < {heads}, i < {tokens}, n < {size}) {{ fcast<f16>(%wide[h, i, n]) }}
  return %y
}}"""


def softmax(rows: int, size: int) -> str:
    return f"""
func @main(%x: f32[{rows}, {size}]) -> f32[{rows}, {size}] {{
  %top = reduce maximum (i < {rows}; j < {size}) from f32(-inf) {{ %x[i, j] }}
  %e = generic (i < {rows}, j < {size}) {{ exp(%x[i, j] - %top[i]) }}
  %sum = reduce add (i < {rows}; j < {size}) from f32(0) {{ %e[i, j] }}
  %y = generic (i < {rows}, j < {size}) {{ %e[i, j] / %sum[i] }}
  return %y
}}"""


def rms_norm(rows: int, size: int) -> str:
    return f"""
func @main(%x: bf16[{rows}, {size}], %w: bf16[{size}]) -> bf16[{rows}, {size}] {{
  %sum = reduce add (i < {rows}; j < {size}) from f32(0) {{
    %e = fcast<f32>(%x[i, j])  yield %e * %e
  }}
  %scale = generic (i < {rows}) {{ rsqrt(%sum[i] / {size} + 1e-6) }}
  %y = generic (i < {rows}, j < {size}) {{
    fcast<bf16>(fcast<f32>(%x[i, j]) * %scale[i] * fcast<f32>(%w[j]))
  }}
  return %y
}}"""
