"""f32 matrix products of many shapes, in search of one on which kiln falls off a cliff."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from numpy.random import Generator

from benchmarks.kernels.products import product_result
from benchmarks.kernels.suite import Array, Product, Workload, gaussian
from benchmarks.measure import report

SYNTAX = "[BATCHx]MxNxK[:FLAGS]; the flags a and b transpose that operand, m makes M dynamic"
SHAPES = [
    *(f"{m}x1024x1024" for m in (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 2048)),
    *(f"{m}x2048x2048:b" for m in (1, 3, 6, 12, 24, 48, 192)),
    *(f"{m}x1024x1024:bm" for m in (1, 5, 17, 300)),
    *(f"{size}x{size}x{size}" for size in (16, 64, 128, 256, 512)),
    *("7x13x31", "1x4093x1021", "31x61x127", "127x251x509", "509x1021x257", "1031x67x1033"),
    *("512x512x512:a", "512x512x512:b", "512x512x512:ab", "13x1021x509:a", "251x257x1021:ab"),
    *("2048x1x2048", "2048x1x2048:a", "2048x8x1024", "2048x2048x16", "32x32x16384"),
    *("4096x4x4x4", "1024x8x8x8", "256x16x16x16:b", "3x5x7x11", "64x32x32x64", "32x1x512x128:b"),
    "12x197x197x64:b",
]
CLIFF = 0.8


@dataclass
class Shape:
    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    flags: str

    @staticmethod
    def parse(text: str) -> Shape | None:
        found = re.fullmatch(r"((?:[1-9]\d*x){2,3}[1-9]\d*)(?::([abm]+))?", text)
        if not found:
            return None
        *batch, m, n, k = map(int, found[1].split("x"))
        return Shape(tuple(batch), m, n, k, found[2] or "")

    def axes(self) -> tuple[str, str, str]:
        """Those of A, B and the result, after the batch."""
        return "km" if "a" in self.flags else "mk", "nk" if "b" in self.flags else "kn", "mn"

    def program(self) -> str:
        sizes = {"m": "M" if "m" in self.flags else self.m, "n": self.n, "k": self.k}
        sizes["g"] = math.prod(self.batch)
        a, b, c = ("g" * len(self.batch) + axes for axes in self.axes())
        a_type, b_type, c_type = (
            f"f32[{', '.join(str(sizes[axis]) for axis in axes)}]" for axes in (a, b, c)
        )
        loops = ", ".join(f"{axis} < {sizes[axis]}" for axis in c)
        return f"""func @product(%a: {a_type}, %b: {b_type}) -> {c_type} {{
  %c = reduce add ({loops}; k < {self.k}) from f32(0)
    {{ %a[{", ".join(a)}] * %b[{", ".join(b)}] }}
  return %c
}}"""

    def workload(self, random: Generator) -> Workload:
        def product(a: Array, b: Array) -> Product:
            return Product(a.mT if "a" in self.flags else a, b.mT if "b" in self.flags else b)

        inputs = [
            gaussian(random, (*self.batch, *(getattr(self, axis) for axis in axes)))
            for axes in self.axes()[:2]
        ]
        plain = product(*inputs)
        result = product_result(plain.a, plain.b)
        flops = 2 * result.exact.size * self.k
        return Workload(inputs, [result], None, product=product, flops=flops, text=self.program())


def line(row: report.Row) -> str:
    times = "".join(
        f"{name:>8}{report.figure(time.run_ms * 1e3):>8} us"
        f"{row.flops / time.run_ms / 1e6:7.1f} GFLOP/s"
        for name, time in sorted(row.best.items())
    )
    ratio = report.figure(row.speed_up, "x")
    return f"{row.workload:18}{times}{ratio:>9}  {'; '.join(row.notes)}".rstrip()


def summary(rows: Sequence[report.Row]) -> str:
    ratios = {row.workload: row.speed_up for row in rows if row.speed_up is not None}
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"Over {len(ratios)} shapes, kiln runs at {report.figure(report.mean_speed_up(rows), 'x')} "
        f"oneDNN's speed in geometric mean. The lowest is {report.figure(ratios[worst], 'x')} "
        f"(`{worst}`), and {sum(ratio < CLIFF for ratio in ratios.values())} are below {CLIFF}x."
    )
