"""Races kiln against IREE, PyTorch and oneDNN. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import gallery
from benchmarks.kernels import attention, cliffs, contenders, products, sweep  # noqa: F401 (they register their workloads)
from benchmarks.kernels.contenders import Contender, KilnFailedError, Refusal, Runner
from benchmarks.kernels.onednn import OneDnn
from benchmarks.kernels.suite import GROUPS, WORKLOADS, Array, Result, Workload
from benchmarks.measure import chart, report
from benchmarks.measure.timing import (
    TURN_SECONDS,
    WARM_UP_SECONDS,
    restart_with_malloc_settings,
    time_calls,
    wait_for_idle_threads,
)

AVX2_CPU = "x86-64-v3"
AVX2_SETTINGS = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}

PEERS = ("IREE", "PyTorch", "torch.compile", "oneDNN")


@dataclass
class Entrant:
    """A runner, and what each of its turns measured."""

    contender: str
    runner: Runner
    wrong_elements: int
    seconds: list[float] = field(default_factory=list)
    faults_per_call: list[float] = field(default_factory=list)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    parser.add_argument("--target", default="cpu", help="kiln's target (default: cpu)")
    parser.add_argument("--avx2", action="store_true", help="limit every contender to AVX2")
    parser.add_argument("--threads", type=int, help="for every contender (default: all CPUs)")
    parser.add_argument("--rounds", type=int, help="turns for each (default: 11; 5 off the suite)")
    parser.add_argument("--peer", action="append", choices=PEERS, help="race only this; may repeat")
    parser.add_argument("--sweep", nargs="*", metavar="SHAPE", help=sweep.SYNTAX)
    parser.add_argument("--gallery", nargs="*", metavar="PROGRAM", help="race other programs")
    parser.add_argument("--cliffs", nargs="*", metavar="NAME[:SEED]", help=cliffs.__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the changes that --cliffs makes")
    report.add_write_option(parser)
    options = parser.parse_args()
    if options.avx2:
        options.target = f"cpu:{AVX2_CPU}"
    if unknown := [name for name in options.names if name not in WORKLOADS]:
        parser.error(f"no workload {unknown[0]}; there are {', '.join(WORKLOADS)}")
    if malformed := [text for text in options.sweep or [] if not sweep.Shape.parse(text)]:
        parser.error(f"{malformed[0]} is not a shape: {sweep.SYNTAX}")
    if options.sweep is not None and (options.names or options.peer):
        parser.error("--sweep takes shapes, not workloads or peers")
    if unknown := [name for name in options.gallery or [] if name not in gallery.PROGRAMS]:
        parser.error(f"no program {unknown[0]}; there are {', '.join(gallery.PROGRAMS)}")
    if options.gallery is not None and (options.names or options.sweep is not None):
        parser.error("--gallery takes its own programs, not workloads or shapes")
    options.run = run_suite
    if options.sweep is not None or options.gallery is not None:
        options.run = run_sweep if options.gallery is None else run_gallery
    if options.cliffs is not None:
        known = {*WORKLOADS, *gallery.PROGRAMS}
        if unknown := [name for name in options.cliffs if name.partition(":")[0] not in known]:
            parser.error(f"no workload or program {unknown[0]}")
        options.run, options.peer = run_cliffs, options.peer or [contenders.TorchEager.name]
    if options.rounds is None:
        options.rounds = 11 if options.run == run_suite else 5
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.write and (options.names or options.sweep or options.gallery or options.cliffs):
        parser.error("--write needs a whole race")
    if options.run != run_suite:
        options.names = ["softmax"]  # kiln_bench needs one, but is run for the machine's limits
        others = [peer for peer in PEERS if peer != OneDnn.name]
        options.peer = [OneDnn.name] if options.run == run_sweep else options.peer or others
    options.names = options.names or list(WORKLOADS)
    return options


def measure_kiln_alone(options: argparse.Namespace) -> dict[str, Any]:
    """Compile times and the machine's limits, from a process with the usual allocator."""
    command = [options.build / "benchmarks/kiln_bench", "--json", "--target", options.target]
    if options.threads is not None:
        command += ["--threads", str(options.threads)]
    environment = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    done = subprocess.run([*command, *options.names], stdout=subprocess.PIPE, env=environment)
    if done.returncode != 0:
        sys.exit("race: kiln_bench failed")
    return dict(json.loads(done.stdout))


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def take_turn(entrant: Entrant) -> None:
    wait_for_idle_threads()
    time_calls(entrant.runner.call, WARM_UP_SECONDS)
    faults = page_faults()
    times = time_calls(entrant.runner.call, TURN_SECONDS)
    entrant.faults_per_call.append((page_faults() - faults) / len(times))
    entrant.seconds.append(statistics.median(times))


def is_hopeless(entrant: Entrant, entrants: Sequence[Entrant]) -> bool:
    """A slow peer that is far behind another gets only one turn."""
    peers = [min(other.seconds) for other in entrants if other.contender != report.KILN]
    return entrant.contender != report.KILN and entrant.seconds[0] > max(3 * min(peers), 0.1)


def count_wrong(runner: Runner, results: Sequence[Result]) -> int:
    got = runner.read(runner.call())
    return sum(result.count_wrong(array) for result, array in zip(results, got, strict=True))


def aligned_copy(array: Array) -> Array:
    copy = contenders.allocate(array.shape, array.dtype)
    copy[...] = array
    return copy


def race(name: str, workload: Workload, racers: Sequence[Contender], rounds: int) -> report.Row:
    workload.inputs = [aligned_copy(array) for array in workload.inputs]
    row = report.Row(name, GROUPS.get(name, ""), workload.least_bytes, workload.flops)

    entrants = []
    for contender in racers:
        for runner in contender.runners(name, workload):
            who = f"{contender.name} ({runner.variant})"
            if isinstance(runner, Refusal):
                reason = runner.reason.rstrip(".")
                if not any(note.endswith(reason) for note in row.notes):
                    row.notes.append(f"{who} does not compile it: {reason}")
                continue
            wrong = count_wrong(runner, workload.results)
            if wrong and contender.name == report.KILN:
                raise KilnFailedError(f"{wrong:,} elements of kiln's results for {name} are wrong")
            # A peer that is wrong still races: leaving it out could only flatter kiln.
            entrants.append(Entrant(contender.name, runner, wrong))

    for first in range(rounds):
        for i in range(len(entrants)):
            entrant = entrants[(first + i) % len(entrants)]
            if first == 0 or not is_hopeless(entrant, entrants):
                take_turn(entrant)

    for entrant in sorted(entrants, key=lambda entrant: statistics.median(entrant.seconds)):
        runner, milliseconds = entrant.runner, statistics.median(entrant.seconds) * 1e3
        who = f"{entrant.contender} ({runner.variant})"
        if name in WORKLOADS:
            print(f"{name:18}{who:48}{milliseconds:9.3f} ms", file=sys.stderr)
        if entrant.contender in row.best:
            continue
        if entrant.wrong_elements and workload.must_be_right:
            row.notes.append(
                f"{who} takes {report.figure(milliseconds)} ms, but is left out because it gets "
                f"{entrant.wrong_elements:,} elements wrong"
            )
            continue
        row.best[entrant.contender] = report.Time(milliseconds, runner.compile_ms)
        if entrant.wrong_elements:
            row.notes.append(f"{who} gets {entrant.wrong_elements:,} elements wrong")
        if (faults := statistics.median(entrant.faults_per_call)) >= 10:
            row.notes.append(f"{who} took {faults:.0f} page faults a call")
    return row


def enter_contenders(options: argparse.Namespace, alone: dict[str, Any]) -> list[Contender]:
    """Also records their versions in `alone`."""
    threads, folder = alone["threads"], options.build.resolve() / "benchmarks"
    peers = options.peer or PEERS
    racers: list[Contender] = [contenders.Kiln(folder / "libkiln_race.so", options.target, threads)]
    versions = alone["versions"] = {report.KILN: alone["version"]}
    if contenders.Iree.name in peers:
        racers.append(contenders.Iree(threads, AVX2_CPU if options.avx2 else "host"))
        versions["IREE"] = version("iree-base-compiler")
    for mode in (contenders.TorchEager, contenders.TorchCompile):
        if mode.name in peers:
            racers.append(mode(threads))
            versions["PyTorch"] = version("torch")
    if OneDnn.name in peers:
        library = folder / "libkiln_race_onednn.so"
        absent = "race: oneDNN is not installed; docs/performance.md says how to get it"
        if library.exists():
            racers.append(onednn := OneDnn(library, threads))
            versions[onednn.name] = onednn.version
        elif options.peer or options.write:
            sys.exit(absent)
        else:
            print(absent, file=sys.stderr)
    return racers


def run_suite(options: argparse.Namespace, racers: list[Contender], alone: dict[str, Any]) -> None:
    rows = [
        race(name, WORKLOADS[name](np.random.default_rng(0)), racers, options.rounds)
        for name in options.names
    ]
    names, groups = [racer.name for racer in racers], dict.fromkeys(row.group for row in rows)
    tables = [report.run_times([r for r in rows if r.group == g], names, alone) for g in groups]
    tables.append(report.compile_times(rows, names, alone))
    remarks = [report.overall(rows), report.overheads(rows[0], alone), report.notes(rows)]
    report.publish(options.write, "kernels", tables, report.conditions(alone), *remarks)
    if options.write:
        title = "kiln's speed over the fastest of IREE, PyTorch, torch.compile and oneDNN"
        (options.write / "kernels.svg").write_text(chart.draw(title, rows))


def run_sweep(options: argparse.Namespace, racers: list[Contender], alone: dict[str, Any]) -> None:
    rows = []
    for name in options.sweep or sweep.SHAPES:
        shape = sweep.Shape.parse(name)
        assert shape is not None
        rows.append(race(name, shape.workload(np.random.default_rng(0)), racers, options.rounds))
        print(sweep.line(rows[-1]), file=sys.stderr)
    table = gallery.table(rows, [racer.name for racer in racers], alone)
    report.publish(options.write, "sweep", [table], report.conditions(alone), sweep.summary(rows))


def run_gallery(
    options: argparse.Namespace, racers: list[Contender], alone: dict[str, Any]
) -> None:
    names, rows = [contender.name for contender in racers], []
    for name in options.gallery or gallery.PROGRAMS:
        folder = options.build / "gallery"
        workload = gallery.PROGRAMS[name].workload(
            np.random.default_rng(0), folder, "IREE" in names
        )
        rows.append(race(name, workload, racers, options.rounds))
        print(*gallery.cells(rows[-1], names, alone), *rows[-1].notes, file=sys.stderr)
    table = gallery.table(rows, names, alone)
    report.publish(options.write, "gallery", [table], report.conditions(alone), report.notes(rows))


def run_cliffs(options: argparse.Namespace, racers: list[Contender], alone: dict[str, Any]) -> None:
    names, rows, failures = [contender.name for contender in racers], [], []
    for name, program in cliffs.changes(options.cliffs, options.seed):
        try:
            workload = program.workload(np.random.default_rng(0), options.build / "cliffs", False)
            rows.append(race(name, workload, racers, options.rounds))
            print(*gallery.cells(rows[-1], names, alone), file=sys.stderr)
        except Exception as error:  # one refusal should not end a sweep of many minutes
            failures.append(f"- {name}: {str(error).strip().splitlines()[0]}")
            print(failures[-1], file=sys.stderr)
    found = [row for row in rows if cliffs.is_cliff(row, alone)]
    summary = f"With seed {options.seed}, {len(found)} of {len(rows)} are cliffs:"
    summary = " ".join([summary, *(row.workload for row in found)])
    table = gallery.table(rows, names, alone)
    report.publish(options.write, "cliffs", [table], report.conditions(alone), summary, *failures)


def main() -> None:
    options = parse_options()
    restart_with_malloc_settings(options.build, **AVX2_SETTINGS if options.avx2 else {})
    alone = measure_kiln_alone(options) | {"is_limited_to_avx2": options.avx2}
    with tempfile.TemporaryDirectory() as cache, torch.inference_mode():
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # so that compile times are real
        try:
            options.run(options, enter_contenders(options, alone), alone)
        except KilnFailedError as error:
            sys.exit(f"race: {error}")


if __name__ == "__main__":
    main()
