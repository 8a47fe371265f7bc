"""The race's results as Markdown, for the terminal and for docs/performance.md."""

from __future__ import annotations

import datetime
import math
import platform
import re
import statistics
import sys
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

KILN = "kiln"
PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"


@dataclass
class Time:
    run_ms: float
    compile_ms: float | None


@dataclass
class Row:
    workload: str
    least_bytes: int
    best: dict[str, Time] = field(default_factory=dict)  # by contender, if it compiled
    notes: list[str] = field(default_factory=list)

    @property
    def speed_up(self) -> float | None:
        peers = [time.run_ms for name, time in self.best.items() if name != KILN]
        return min(peers) / self.best[KILN].run_ms if peers else None


def figure(value: float | None, unit: str = "") -> str:
    """Three significant digits, and no exponent."""
    if value is None:
        return "-"
    decimals = max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{value:,.{decimals}f}{unit}"


def table(lines: Sequence[Sequence[str]]) -> str:
    """The first line is the heading. Every column but the first is aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
    return "\n".join(
        f"| {' | '.join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])} |"
        for line in (lines[0], rule, *lines[1:])
    )


def run_times(rows: Sequence[Row], contenders: Sequence[str], bandwidth: float) -> str:
    lines = [["Run time, ms", *contenders, "Speed-up", "GB/s", "Of bandwidth"]]
    for row in rows:
        times = [figure(row.best[name].run_ms) if name in row.best else "-" for name in contenders]
        rate = row.least_bytes / row.best[KILN].run_ms / 1e6
        speed_up = figure(row.speed_up, "x")
        lines.append([row.workload, *times, speed_up, figure(rate), f"{rate / bandwidth:.0%}"])
    speed_ups = [row.speed_up for row in rows if row.speed_up is not None]
    mean = statistics.geometric_mean(speed_ups) if speed_ups else None
    lines.append(["geometric mean", *[""] * len(contenders), figure(mean, "x"), "", ""])
    return table(lines)


def compile_times(rows: Sequence[Row], contenders: Sequence[str], alone: dict[str, Any]) -> str:
    columns = {KILN: [alone["workloads"][row.workload]["compile_ms"] for row in rows]}
    for name in contenders:
        times = [row.best[name].compile_ms if name in row.best else None for row in rows]
        if any(times):
            columns[name] = times

    lines = [["Compile time, ms", *columns, "kiln's kernels", "Workspace, bytes"]]
    for i, row in enumerate(rows):
        plan = alone["workloads"][row.workload]
        cells = [figure(column[i]) for column in columns.values()]
        lines.append([row.workload, *cells, str(plan["kernels"]), f"{plan['workspace_bytes']:,}"])
    medians = [figure(statistics.median(filter(None, column))) for column in columns.values()]
    lines.append(["median", *medians, "", ""])
    return table(lines)


def system_fact(file: str, key: str) -> str | None:
    found = re.search(rf"^{key}\s*:\s*(.+)$", Path(file).read_text(), re.MULTILINE)
    return found[1] if found else None


def conditions(alone: dict[str, Any]) -> str:
    cpu = system_fact("/proc/cpuinfo", "model name") or platform.machine()
    flags = (system_fact("/proc/cpuinfo", "flags") or "").split()
    vectors = ", AVX-512" if "avx512f" in flags else ", AVX2" if "avx2" in flags else ""
    has_huge_pages = system_fact("/proc/self/smaps_rollup", "AnonHugePages") not in (None, "0 kB")
    return (
        f"Measured on {datetime.date.today()}: {cpu}{vectors}, {alone['threads']} threads, "
        f"{'with' if has_huge_pages else 'without'} huge pages. "
        f"The machine's limits were {figure(alone['peak_gflops'])} GFLOP/s in f32 multiply-adds "
        f"and {figure(alone['bandwidth_gb_per_s'])} GB/s from memory. "
        f"Versions: kiln {alone['version']}, IREE {version('iree-base-compiler')}, "
        f"PyTorch {version('torch')}."
    )


def render(rows: Sequence[Row], contenders: Sequence[str], alone: dict[str, Any]) -> str:
    overheads = (
        f"The first compilation in a process takes {figure(alone['first_compile_ms'])} ms "
        f"({rows[0].workload}). A warm call of a tiny kernel takes "
        f"{figure(alone['tiny_call_ns'])} ns."
    )
    sections = [
        textwrap.fill(conditions(alone), 100),
        run_times(rows, contenders, alone["bandwidth_gb_per_s"]),
        "\n".join(f"- {row.workload}: {note}." for row in rows for note in row.notes),
        compile_times(rows, contenders, alone),
        textwrap.fill(overheads, 100),
    ]
    return "\n\n".join(filter(None, sections))


def write(text: str) -> None:
    before, begin, rest = PAGE.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not begin or not end:
        sys.exit(f"race: {PAGE} lacks the marks {BEGIN} and {END}")
    PAGE.write_text(f"{before}{BEGIN}\n{text}\n{END}{after}")
