"""Compiles real ONNX models once, and compares them with ONNX Runtime at several sizes."""

from __future__ import annotations

import argparse
import json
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

import report
from onnx_files import FILES, Arrays, File


def kiln(options: argparse.Namespace, *words: Any) -> str:
    command = [options.build / "kiln", *words]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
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
        kiln(options, "compile", path, "-o", module, "--target", options.target)
    session = open_session(path, options.threads, is_reference=True)
    errors = []
    for size in file.sizes:
        inputs = file.inputs(*size)
        expected = session.run(None, feed(session, inputs))
        outputs = [module.with_name(f"out{k}.npy") for k in range(len(expected))]
        flags = [*save(module.parent, inputs), *(f"--output={output}" for output in outputs)]
        kiln(options, "run", module, *flags)
        for output, wanted in zip(outputs, expected, strict=True):
            found = np.load(output).astype(np.float64)
            if found.shape != wanted.shape:
                raise RuntimeError(f"at {size} it gives {found.shape}, not {wanted.shape}")
            errors.append(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))
    return float(np.max(errors))


def time_peer(session: Any, arguments: dict[str, Any]) -> float:
    """The median of a second's calls, after one to warm up."""
    times: list[float] = []
    while len(times) < 4 or sum(times) < 1:
        start = time.perf_counter()
        session.run(None, arguments)
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) * 1e3


def race(options: argparse.Namespace, file: File, path: Path, module: Path) -> list[float]:
    """The two take turns. Gives the median milliseconds of each."""
    session = open_session(path, options.threads, is_reference=False)
    inputs = file.inputs(*file.sizes[0])
    flags = [*save(module.parent, inputs), f"--threads={options.threads}", "--json"]
    own, peer = [], []
    for _ in range(options.rounds):
        own.append(json.loads(kiln(options, "bench", module, *flags))["median_ms"])
        peer.append(time_peer(session, feed(session, inputs)))
        time.sleep(0.1)  # until its threads stop spinning
    return [statistics.median(own), statistics.median(peer)]


def try_file(options: argparse.Namespace, name: str) -> list[str]:
    file, path = FILES[name], options.folder / name / "model.onnx"
    if not path.exists():
        print(f"fetching {path}", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        file.fetch(path)
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "model.kmod")
        start = time.perf_counter()
        kiln(options, "compile", path, "-o", module, "--target", options.target)
        seconds = time.perf_counter() - start
        error = largest_error(options, file, path, module)
        if not error <= file.tolerance:
            raise RuntimeError(f"its error is {error:.1e}, over {file.tolerance}")
        row = [name, f"{error:.0e}", report.figure(seconds)]
        if options.rounds == 0:
            return [*row, "-", "-", "-"]
        own, peer = race(options, file, path, module)
    return [*row, report.figure(own), report.figure(peer), report.figure(peer / own, "x")]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev models --onnx", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(FILES))
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, default=Path(".cache/onnx"), help="for the files")
    parser.add_argument("--target", default="cpu", help="kiln's target (default: cpu)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each; 0 only checks")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in FILES]:
        parser.error(f"no model {unknown[0]}; there are {', '.join(FILES)}")

    lines = [["Model", "Error", "Compile, s", "kiln, ms", "ONNX Runtime, ms", "Speed-up"]]
    failed = False
    for name in options.names or FILES:
        try:
            lines.append(try_file(options, name))
        except RuntimeError as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed = True
    print(report.table(lines))
    sys.exit(failed)


if __name__ == "__main__":
    main()
