"""Draws speed-ups as an SVG: two columns of bars from 1x, on a logarithmic scale."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from benchmarks.measure import report

TOP, PITCH = 50, 18
LABEL_WIDTH, BAR_WIDTH, COLUMN_WIDTH = 125, 225, 400


def draw(title: str, rows: Sequence[report.Row]) -> str:
    bars = [(row.workload, row.speed_up) for row in rows if row.speed_up is not None]
    powers = [math.log2(ratio) for _, ratio in bars]
    lowest, highest = math.floor(min(0, *powers)), math.ceil(max(1, *powers))
    half = math.ceil(len(bars) / 2)
    bottom = TOP + PITCH * half

    def column(left: int, own: Sequence[tuple[str, float]]) -> Iterator[str]:
        def x_of(ratio: float) -> int:
            return round(left + BAR_WIDTH * (math.log2(ratio) - lowest) / (highest - lowest))

        for tick in (2.0**power for power in range(lowest, highest + 1)):
            yield f'<path d="M{x_of(tick)} {TOP}V{bottom}" stroke="#ddd"/>'
            yield (
                f'<text x="{x_of(tick)}" y="{TOP - 6}" text-anchor="middle" fill="#666">'
                f"{tick:g}x</text>"
            )
        for i, (name, ratio) in enumerate(own):
            y, colour = TOP + PITCH * i + PITCH // 2, "#c33" if ratio < 1 else "#369"
            yield f'<text x="{left - 6}" y="{y + 4}" text-anchor="end">{name}</text>'
            yield f'<path d="M{x_of(1)} {y}H{x_of(ratio)}" stroke="{colour}" stroke-width="12"/>'
            yield f'<text x="{x_of(max(ratio, 1)) + 4}" y="{y + 4}">{ratio:.2f}x</text>'

    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{2 * COLUMN_WIDTH}" '
            f'height="{bottom + 10}" font-family="sans-serif" font-size="11">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<text x="10" y="20" font-size="13">{title}: '
            f"{report.figure(report.mean_speed_up(rows), 'x')} in geometric mean</text>",
            *column(LABEL_WIDTH, bars[:half]),
            *column(COLUMN_WIDTH + LABEL_WIDTH, bars[half:]),
            "</svg>\n",
        ]
    )
