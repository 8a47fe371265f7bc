"""Compiles ONNX models once, checks them at several sizes, and races ONNX Runtime and OpenVINO."""

from __future__ import annotations

import argparse
import functools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import openvino

import kiln
from benchmarks.measure import chart, report
from benchmarks.measure.timing import time_calls, wait_for_idle_threads
from benchmarks.models.onnx_files import FILES, KINDS, Arrays, File

PEERS = ("ONNX Runtime", "OpenVINO")
TURN_SECONDS = 0.25

# Each prints a peak of resident memory, in KiB. A child starts with its parent's, so these are
# processes of their own. Python and NumPy do not count against ONNX Runtime.
PEAK_OF_COMMAND = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
PEAK_OF_SESSION = """
import re, sys, numpy
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = peak()
import onnxruntime
settings, inputs = onnxruntime.SessionOptions(), [*map(numpy.load, sys.argv[3:])]
settings.intra_op_num_threads = int(sys.argv[2])
session = onnxruntime.InferenceSession(sys.argv[1], settings)
session.run(None, {given.name: x for given, x in zip(session.get_inputs(), inputs)})
print(peak() - before)
"""


def command(options: argparse.Namespace, *words: Any) -> str:
    done = subprocess.run(
        [options.build / "kiln", *words], capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip() or f"kiln ended with status {done.returncode}")
    return done.stdout


def open_session(path: Path, threads: int, is_reference: bool) -> Any:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    if is_reference:
        # Without this, its 8-bit products saturate on AVX2.
        settings.add_session_config_entry("session.x64quantprecision", "1")
    return onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])


def feed(session: Any, inputs: Arrays) -> dict[str, Any]:
    return dict(zip([argument.name for argument in session.get_inputs()], inputs, strict=True))


def save(folder: Path, inputs: Arrays) -> list[str]:
    for k, array in enumerate(inputs):
        np.save(folder / f"in{k}.npy", array)
    return [f"--input={folder}/in{k}.npy" for k in range(len(inputs))]


def largest_error(options: argparse.Namespace, file: File, path: Path, module: Path) -> float:
    if file.steady:
        model = onnx.load(path)
        file.steady(model)
        path, module = module.with_name("steady.onnx"), module.with_name("steady.kmod")
        onnx.save(model, path)
        command(options, "compile", path, "-o", module, "--target", options.target)
    session = open_session(path, options.threads, is_reference=True)
    errors = []
    for size in file.sizes:
        inputs = file.inputs(*size)
        expected = session.run(None, feed(session, inputs))
        outputs = [module.with_name(f"out{k}.npy") for k in range(len(expected))]
        flags = [*save(module.parent, inputs), *(f"--output={output}" for output in outputs)]
        command(options, "run", module, *flags)
        for output, wanted in zip(outputs, expected, strict=True):
            found = np.load(output).astype(np.float64)
            if found.shape != wanted.shape:
                raise RuntimeError(f"at {size} it gives {found.shape}, not {wanted.shape}")
            errors.append(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
    return float(np.max(errors))


def peak_memory(options: argparse.Namespace, inputs: Arrays, path: Path, module: Path) -> str:
    flags, threads = save(module.parent, inputs), str(options.threads)
    own = [PEAK_OF_COMMAND, options.build / "kiln-run", module, *flags, "--threads", threads]
    peer = [PEAK_OF_SESSION, path, threads, *(flag.removeprefix("--input=") for flag in flags)]
    peaks = [int(subprocess.check_output([sys.executable, "-c", *words])) for words in (own, peer)]
    return " / ".join(f"{peak * 1024 / 1e6:,.0f}" for peak in peaks)


def race(options: argparse.Namespace, inputs: Arrays, path: Path, module: Path) -> dict[str, float]:
    """All take turns. Gives the median milliseconds of each."""
    main, context = kiln.Module.load(module).function("main"), kiln.Context(options.threads)
    session = open_session(path, options.threads, is_reference=False)
    calls = {
        report.KILN: functools.partial(main, *inputs, context=context),
        PEERS[0]: functools.partial(session.run, None, feed(session, inputs)),
    }
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": options.threads,
    }
    try:
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        request.infer(inputs)
        calls[PEERS[1]] = functools.partial(request.infer, inputs, True, True)  # with no copies
    except RuntimeError:
        print(f"OpenVINO does not run {path}", file=sys.stderr)
    turns: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(options.rounds):
        for name, call in calls.items():
            wait_for_idle_threads()
            turns[name].append(statistics.median(time_calls(call, TURN_SECONDS)))
    return {name: statistics.median(seconds) * 1e3 for name, seconds in turns.items()}


def try_file(options: argparse.Namespace, name: str) -> tuple[report.Row, list[str]]:
    file, path = FILES[name], options.folder / name / "model.onnx"
    if not path.exists():
        print(f"fetching {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        file.fetch(path)
    row, memory = report.Row(name, "", 0, 0), "-"
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "model.kmod")
        start = time.perf_counter()
        command(options, "compile", path, "-o", module, "--target", options.target)
        seconds = time.perf_counter() - start
        error = largest_error(options, file, path, module)
        if not error <= file.tolerance:
            raise RuntimeError(f"its error is {error:.1e}, over {file.tolerance}")
        if options.rounds > 0:
            inputs = file.inputs(*file.sizes[0])
            memory = peak_memory(options, inputs, path, module)
            times = race(options, inputs, path, module)
            row.best = {who: report.Time(ms, None) for who, ms in times.items()}
    cells = [
        report.figure(t.run_ms if (t := row.best.get(who)) else None)
        for who in (report.KILN, *PEERS)
    ]
    speed_up = report.figure(row.speed_up, "x")
    return row, [name, *cells, speed_up, f"{error:.0e}", report.figure(seconds), memory]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev models --onnx", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join([*KINDS, *FILES]))
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, default=Path(".cache/onnx"), help="for the files")
    parser.add_argument("--target", default="cpu", help="kiln's target (default: cpu)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each; 0 only checks")
    report.add_write_option(parser)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in FILES and name not in KINDS]:
        parser.error(f"no model {unknown[0]}; there are {', '.join([*KINDS, *FILES])}")
    if options.write and (options.rounds < 1 or options.names):
        parser.error("--write needs a whole race")
    return options


def main() -> None:
    options = parse_options()
    drawn, tables, failed = [], [], False
    for kind, files in KINDS.items():
        chosen = [name for name in files if not options.names or {name, kind} & {*options.names}]
        heading = [f"{kind.capitalize()}, ms", report.KILN, *PEERS, "Speed-up", "Error"]
        own, lines = [], [[*heading, "Compile, s", "Memory, MB"]]
        for name in chosen:
            try:
                row, cells = try_file(options, name)
            except RuntimeError as error:
                print(f"{name}: {error}", file=sys.stderr)
                failed = True
                continue
            own.append(row)
            lines.append(cells)
            print(*cells, file=sys.stderr)
        if not own:
            continue
        mean = report.figure(report.mean_speed_up(own), "x")
        tables.append([*lines, ["geometric mean", "", "", "", mean, "", "", ""]])
        drawn += own if kind != "published" else []
    folder = None if failed else options.write
    versions = report.versions_of("kiln", "onnxruntime", "openvino")
    report.publish(folder, "onnx", tables, report.machine(options.threads, versions))
    if folder:
        title = "kiln's speed over the faster of ONNX Runtime and OpenVINO"
        (folder / "onnx.svg").write_text(chart.draw(title, drawn))
    sys.exit(failed)


if __name__ == "__main__":
    main()
