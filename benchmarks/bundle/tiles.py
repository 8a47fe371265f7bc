"""Products and attentions with enough rows and steps to reach the largest tiles and pipelines."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.bundle.manifest import Case
from benchmarks.bundle.packing import Packer
from benchmarks.gpu import programs

# Two roundings of the result, and for an attention one of its weights too.
TOLERANCES = {"f32": 2**-12, "bf16": 2**-6, "f16": 2**-8, "i32": 0.0}


def product(sizes: str, operands: str, result: str, a: str = "mk", b: str = "kn") -> str:
    """`sizes` are M, N and K, each a number or a name. `a` and `b` order the operands' axes."""
    size = dict(zip("mnk", sizes.split(), strict=True))
    wide, widen, add = ("i32", "sext", "add") if result == "i32" else ("f32", "fcast", "fma")
    a_shape, b_shape, shape = (", ".join(size[axis] for axis in axes) for axes in (a, b, "mn"))
    loops = f"m < {size['m']}, n < {size['n']}"
    return f"""
func @main(%a: {operands}[{a_shape}], %b: {operands}[{b_shape}]) -> {result}[{shape}] {{
  %p = reduce {add} ({loops}; k < {size["k"]}) from {wide}(0) {{
    {widen}<{wide}>(%a[{", ".join(a)}]) * {widen}<{wide}>(%b[{", ".join(b)}])
  }}
  %y = generic ({loops}) {{ {"%p[m, n]" if result == wide else f"fcast<{result}>(%p[m, n])"} }}
  return %y
}}"""


def any_tokens(size: int, causal: bool) -> str:
    placeholder = 987654321
    return programs.attention(2, placeholder, size, causal).replace(str(placeholder), "T")


def int8_case(packer: Packer, name: str, m: int, n: int, k: int) -> Case:
    """It has files for inputs, since random integers are never negative."""
    random = np.random.default_rng(0)
    for position, rows in enumerate((m, n)):
        array = random.integers(-128, 128, (rows, k), np.int8)
        np.save(packer.folder(name) / f"in{position}.npy", array)
    text = product(f"{m} {n} {k}", "i8", "i32", b="nk")
    return packer.text_case(name, text, ["in0.npy", "in1.npy"], 0, with_variants=True)


def cases(packer: Packer) -> Iterator[Callable[[], Case]]:
    def case(name: str, text: str, result: str, *sizes: str) -> Callable[[], Case]:
        inputs, tolerance = ["random", *sizes], TOLERANCES[result]
        return partial(packer.text_case, f"tiles/{name}", text, inputs, tolerance, not sizes)

    yield case("product", programs.product(256, 512, 512), "bf16")
    yield case("product_silu", programs.product(384, 256, 320, epilogue=True), "bf16")
    yield case("product_ragged", programs.product(300, 264, 200, epilogue=True), "bf16")
    yield case("product_unaligned", programs.product(257, 131, 203), "bf16")
    yield case("product_long", programs.product(128, 128, 4096), "bf16")
    # More blocks than a GPU has cores, so that a persistent workgroup takes several.
    yield case("product_tall", programs.product(20000, 64, 128), "bf16")
    for a, b in (("mk", "nk"), ("km", "kn"), ("km", "nk")):
        yield case(f"product_{a}_{b}", product("256 256 320", "f16", "f32", a, b), "f32")
    yield case("product_fp8", product("256 256 384", "f8E4M3FN", "bf16", b="nk"), "bf16")
    for m, n, k in ((333, 256, 192), (9, 264, 520), (270, 131, 77)):
        text = product("M N K", "bf16", "bf16")
        yield case(f"product_dynamic_{m}x{n}x{k}", text, "bf16", f"M={m}", f"N={n}", f"K={k}")
    yield case("product_any_rows", product("M 512 256", "f16", "f16", b="nk"), "f16", "M=391")
    yield partial(int8_case, packer, "tiles/product_i8", 256, 256, 640)
    yield partial(int8_case, packer, "tiles/product_i8_ragged", 200, 136, 336)
    for size in (64, 128):
        for causal in (False, True):
            name = f"attention_{size}{'_causal' if causal else ''}"
            yield case(name, programs.attention(2, 512, size, causal), "f16")
            yield case(f"{name}_dynamic", any_tokens(size, causal), "f16", "T=333")
    yield case("attention_ragged", programs.attention(3, 300, 64, causal=True), "f16")
