"""A small transformer decoder in kiln text, whose weights are random inputs."""

from __future__ import annotations

from benchmarks.bundle.manifest import Case
from benchmarks.bundle.packing import Packer

LAYERS, HEADS, SIZE, HIDDEN, WORDS = 4, 4, 64, 768, 256
WIDTH = HEADS * SIZE
# Every activation is rounded to bf16, and a difference in one reaches the rest of its row.
TOLERANCE = 2**-4

WEIGHTS = {
    **dict.fromkeys(("gain1", "gain2"), f"{WIDTH}"),
    **dict.fromkeys(("wq", "wk", "wv", "wo"), f"{WIDTH}, {WIDTH}"),
    **dict.fromkeys(("wgate", "wup"), f"{HIDDEN}, {WIDTH}"),
    "wdown": f"{WIDTH}, {HIDDEN}",
}


def norm(y: str, x: str, gain: str) -> str:
    return f"""
  %{y}_sum = reduce add (t < T; c < {WIDTH}) from f32(0) {{ %{x}[t, c] * %{x}[t, c] }}
  %{y} = generic (t < T, c < {WIDTH}) {{
    fcast<bf16>(%{x}[t, c] * rsqrt(%{y}_sum[t] / {WIDTH} + 1e-6) * (1 + fcast<f32>(%{gain}[c]) / 4))
  }}"""


def linear(y: str, x: str, weights: str, outputs: int, inputs: int) -> str:
    """It scales the sums, since random weights are uniform from -1 to 1."""
    return f"""
  %{y}_sum = reduce fma (t < T, n < {outputs}; c < {inputs}) from f32(0) {{
    fcast<f32>(%{x}[t, c]) * fcast<f32>(%{weights}[n, c])
  }}
  %{y} = generic (t < T, n < {outputs}) {{ %{y}_sum[t, n] * {(3 / inputs) ** 0.5} }}"""


def rotate(y: str, x: str) -> str:
    """Rotary positions, with the heads in front."""
    half = SIZE // 2
    return f"""
  %{y} = generic (h < {HEADS}, t < T, d < {SIZE}) {{
    %angle = sitofp<f32>(t) * exp2(sitofp<f32>(index(d % {half})) * -0.4)
    %other = %{x}[t, {SIZE}*h + (d + {half}) % {SIZE}] * sin(%angle)
    yield fcast<bf16>(%{x}[t, {SIZE}*h + d] * cos(%angle) + select(slt(d, {half}), -%other, %other))
  }}"""


def layer(n: int) -> str:
    """From %x{n} to the next."""
    return f"""{norm(f"a{n}", f"x{n}", f"gain1_{n}")}
  {"".join(linear(f"{x}{n}", f"a{n}", f"w{x}_{n}", WIDTH, WIDTH) for x in "qkv")}
  {rotate(f"queries{n}", f"q{n}")}{rotate(f"keys{n}", f"k{n}")}
  %values{n} = generic (h < {HEADS}, t < T, d < {SIZE}) {{ fcast<bf16>(%v{n}[t, {SIZE}*h + d]) }}
  %heads{n} = attention (h < {HEADS}, i < T, e < {SIZE}; j < T) from f32(0) {{
    %dot = lanes (d < {SIZE}) add from f32(0) {{
      fcast<f32>(%queries{n}[h, i, d]) * fcast<f32>(%keys{n}[h, j, d])
    }}
    yield select(sle(j, i), %dot * {SIZE**-0.5}, f32(-inf)), fcast<f32>(%values{n}[h, j, e])
  }}
  %joined{n} = generic (t < T, c < {WIDTH}) {{ fcast<bf16>(%heads{n}[c / {SIZE}, t, c % {SIZE}]) }}
  {linear(f"o{n}", f"joined{n}", f"wo_{n}", WIDTH, WIDTH)}
  %mid{n} = generic (t < T, c < {WIDTH}) {{ %x{n}[t, c] + %o{n}[t, c] }}
  {norm(f"b{n}", f"mid{n}", f"gain2_{n}")}
  {"".join(linear(f"{x}{n}", f"b{n}", f"w{x}_{n}", HIDDEN, WIDTH) for x in ("gate", "up"))}
  %hidden{n} = generic (t < T, c < {HIDDEN}) {{
    fcast<bf16>(%up{n}[t, c] * %gate{n}[t, c] / (1 + exp(-%gate{n}[t, c])))
  }}
  {linear(f"down{n}", f"hidden{n}", f"wdown_{n}", WIDTH, HIDDEN)}
  %x{n + 1} = generic (t < T, c < {WIDTH}) {{ %mid{n}[t, c] + %down{n}[t, c] }}"""


def text() -> str:
    """From T tokens to their logits."""
    weights = (f"%{w}_{n}: bf16[{shape}]" for n in range(LAYERS) for w, shape in WEIGHTS.items())
    table = f"bf16[{WORDS}, {WIDTH}]"
    return f"""
func @decoder(%tokens: i64[T], %table: {table}, {", ".join(weights)},
    %gain: bf16[{WIDTH}], %head: {table}) -> f32[T, {WORDS}] {{
  %x0 = generic (t < T, c < {WIDTH}) {{ fcast<f32>(%table[%tokens[t], c]) }}
  {"".join(map(layer, range(LAYERS)))}
  {norm("last", f"x{LAYERS}", "gain")}{linear("logits", "last", "head", WORDS, WIDTH)}
  return %logits
}}"""


def case(packer: Packer, tokens: int) -> Case:
    return packer.text_case(f"model/decoder_{tokens}", text(), ["random", f"T={tokens}"], TOLERANCE)
