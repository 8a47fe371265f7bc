"""The race's results as Markdown for the terminal, and as files in docs/figures/."""

from __future__ import annotations

import argparse
import csv
import datetime
import math
import platform
import re
import statistics
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

KILN = "kiln"
FIGURES = Path(__file__).resolve().parents[2] / "docs/figures"

Table = list[list[str]]  # the first line is the heading


@dataclass
class Time:
    run_ms: float
    compile_ms: float | None


@dataclass
class Row:
    workload: str
    group: str
    least_bytes: int
    flops: int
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
    """Every column but the first is aligned to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])]
    return "\n".join(
        f"| {' | '.join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])])} |"
        for line in (lines[0], rule, *lines[1:])
    )


def mean_speed_up(rows: Sequence[Row]) -> float | None:
    speed_ups = [row.speed_up for row in rows if row.speed_up is not None]
    return statistics.geometric_mean(speed_ups) if speed_ups else None


def shares(row: Row, alone: dict[str, Any]) -> dict[str, str]:
    """kiln's rates, against the machine's limits."""
    bytes_rate, flops_rate = (n / row.best[KILN].run_ms / 1e6 for n in (row.least_bytes, row.flops))
    if not row.flops:
        share = bytes_rate / alone["bandwidth_gb_per_s"]
        return {"GB/s": figure(bytes_rate), "Of bandwidth": f"{share:.0%}"}
    return {
        "GFLOP/s": figure(flops_rate),
        "Of FMA peak": f"{flops_rate / alone['peak_gflops']:.0%}",
        "Of read bandwidth": f"{bytes_rate / alone['read_gb_per_s']:.0%}",
    }


def run_times(rows: Sequence[Row], contenders: Sequence[str], alone: dict[str, Any]) -> Table:
    """The table of one group."""
    names = [name for name in contenders if any(name in row.best for row in rows)]
    rates = list(shares(rows[0], alone))
    lines = [[f"{rows[0].group.capitalize()}, ms", *names, "Speed-up", *rates]]
    for row in rows:
        times = [figure(row.best[name].run_ms) if name in row.best else "-" for name in names]
        speed_up = figure(row.speed_up, "x")
        lines.append([row.workload, *times, speed_up, *shares(row, alone).values()])
    if mean := mean_speed_up(rows):
        lines.append(["geometric mean", *[""] * len(names), figure(mean, "x"), *[""] * len(rates)])
    return lines


def compile_times(rows: Sequence[Row], contenders: Sequence[str], alone: dict[str, Any]) -> Table:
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
    return lines


def system_fact(file: str, key: str) -> str | None:
    found = re.search(rf"^{key}\s*:\s*(.+)$", Path(file).read_text(), re.MULTILINE)
    return found[1] if found else None


def versions_of(*packages: str) -> dict[str, str]:
    return {package: version(package) for package in packages}


def machine(threads: int, versions: Mapping[str, str]) -> str:
    cpu = system_fact("/proc/cpuinfo", "model name") or platform.machine()
    flags = (system_fact("/proc/cpuinfo", "flags") or "").split()
    vectors = ", AVX-512" if "avx512f" in flags else ", AVX2" if "avx2" in flags else ""
    has_huge_pages = system_fact("/proc/self/smaps_rollup", "AnonHugePages") not in (None, "0 kB")
    return (
        f"Measured on {datetime.date.today()}: {cpu}{vectors}, {threads} threads, "
        f"{'with' if has_huge_pages else 'without'} huge pages. "
        f"Versions: {', '.join(f'{name} {number}' for name, number in versions.items())}."
    )


def conditions(alone: dict[str, Any]) -> str:
    return (
        f"{machine(alone['threads'], alone['versions'])} "
        f"{'Every contender was limited to AVX2. ' if alone['is_limited_to_avx2'] else ''}"
        f"The machine's limits were {figure(alone['peak_gflops'])} GFLOP/s in f32 multiply-adds "
        f"and {figure(alone['bandwidth_gb_per_s'])} GB/s from memory "
        f"({figure(alone['read_gb_per_s'])} GB/s reading only)."
    )


def overall(rows: Sequence[Row]) -> str:
    count = sum(row.speed_up is not None for row in rows)
    mean = figure(mean_speed_up(rows), "x")
    return f"Over the {count} workloads that have a peer, the geometric mean is {mean}."


def notes(rows: Sequence[Row]) -> str:
    return "\n".join(f"- {row.workload}: {note}." for row in rows for note in row.notes)


def overheads(first: Row, alone: dict[str, Any]) -> str:
    return (
        f"The first compilation in a process takes {figure(alone['first_compile_ms'])} ms "
        f"({first.workload}). A warm call of a tiny kernel takes "
        f"{figure(alone['tiny_call_ns'])} ns."
    )


def add_write_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--write",
        type=lambda name: FIGURES / name,
        metavar="PROCESSOR",
        help="save the figures in this folder of docs/figures/",
    )


def publish(folder: Path | None, race: str, tables: Sequence[Table], *remarks: str) -> None:
    """Prints a race's results and, given a folder, saves them there as RACE.csv and RACE.txt."""
    lines = (textwrap.fill(line, 100) for remark in remarks for line in remark.splitlines())
    text = "".join(f"{line}\n" for line in lines)
    print("", *map(table, tables), text, sep="\n\n", end="")
    if folder is None:
        return
    records = [
        {"Kind": heading[0], "Name": line[0], **dict(zip(heading[1:], line[1:], strict=True))}
        for heading, *body in tables
        for line in body
    ]
    folder.mkdir(exist_ok=True)
    (folder / f"{race}.txt").write_text(text)
    with (folder / f"{race}.csv").open("w", newline="") as file:
        columns = dict.fromkeys(column for record in records for column in record)
        writer = csv.DictWriter(file, columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
