"""Exports pretrained networks, and compares kiln with PyTorch on them. See docs/testing.md."""

from __future__ import annotations

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers

import kiln.torch
from benchmarks.kernels import contenders, race
from benchmarks.kernels.contenders import Contender, Runner
from benchmarks.kernels.suite import Result, Tensor, Workload
from benchmarks.measure import report, timing
from benchmarks.models.architectures import FirstResult

TOLERANCE = 1e-4  # of the error's norm, against the result's
RACED_LENGTH = 128
LENGTHS = (RACED_LENGTH, 2, 7, 33, 500)
PEERS = ("PyTorch", "torch.compile", "ONNX Runtime", "IREE")


def tokens(length: int) -> tuple[Tensor, ...]:
    return (torch.randint(1000, 30000, (1, length)),)


def padded_tokens(length: int) -> tuple[Tensor, ...]:
    return (*tokens(length), (torch.arange(length) < length - length // 8).long()[None])


@dataclass
class Model:
    repository: str
    kind: str  # a class of `transformers`
    names: Sequence[str]
    inputs: Callable[[int], tuple[Tensor, ...]]
    is_sequence: bool = True

    def load(self) -> FirstResult:
        model = getattr(transformers, self.kind).from_pretrained(self.repository)
        options = {"use_cache": False} if self.is_sequence else {}
        return FirstResult(model, self.names, **options).eval()  # type: ignore[no-any-return]


MODELS = {
    "gpt2": Model("openai-community/gpt2", "AutoModelForCausalLM", ["input_ids"], tokens),
    "minilm": Model(
        "sentence-transformers/all-MiniLM-L6-v2",
        "AutoModel",
        ["input_ids", "attention_mask"],
        padded_tokens,
    ),
    "resnet50": Model(
        "microsoft/resnet-50",
        "AutoModelForImageClassification",
        ["pixel_values"],
        lambda _: (torch.randn(1, 3, 224, 224),),
        is_sequence=False,
    ),
}

# A process inherits the peak of its parent's memory, so a small one goes in between.
MEASURE_PEAK = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(status)
"""


def run_kiln(options: argparse.Namespace, *arguments: Any) -> list[str]:
    """The lines that the command prints, and then its peak memory in bytes."""
    command = [options.build / "kiln", *arguments, "--target", options.target]
    environment = {name: value for name, value in os.environ.items() if name != "GLIBC_TUNABLES"}
    done = subprocess.run(
        [sys.executable, "-c", MEASURE_PEAK, *command], stdout=subprocess.PIPE, env=environment
    )
    if done.returncode != 0:
        sys.exit(f"models: kiln {arguments[0]} failed on {arguments[1]}")
    return done.stdout.decode().splitlines()


def save_inputs(program: Path, length: int, inputs: Sequence[Tensor]) -> list[str]:
    """Returns the flags that name the files."""
    paths = [program.with_suffix(f".{length}.{k}.npy") for k in range(len(inputs))]
    for path, tensor in zip(paths, inputs, strict=True):
        np.save(path, tensor.numpy())
    return [f"--input={path}" for path in paths]


def largest_error(
    options: argparse.Namespace, model: Model, module: FirstResult, program: Path
) -> float:
    """Compiles once, and runs that at every length."""
    errors = []
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        compiled, output = Path(folder, "model.kmod"), Path(folder, "output.npy")
        run_kiln(options, "compile", program, "-o", compiled)
        for length in LENGTHS if model.is_sequence else LENGTHS[:1]:
            inputs = model.inputs(length)
            flags = save_inputs(Path(folder, program.name), length, inputs)
            run_kiln(options, "run", compiled, *flags, "--output", output)
            expected, got = module(*inputs).numpy().astype(np.float64), np.load(output)
            if got.shape != expected.shape:
                sys.exit(f"models: {program.stem} gives {got.shape}, not {expected.shape}")
            errors.append(np.linalg.norm(got - expected) / np.linalg.norm(expected))
    return float(np.max(errors))


class OnnxRuntime:
    name = "ONNX Runtime"

    def __init__(self, threads: int) -> None:
        self.options = onnxruntime.SessionOptions()
        self.options.intra_op_num_threads = threads

    def runners(self, name: str, workload: Workload) -> Iterator[Runner]:
        with tempfile.TemporaryDirectory() as folder, torch.inference_mode(False):
            path = Path(folder, f"{name}.onnx")
            inputs = tuple(torch.tensor(array) for array in workload.inputs)
            torch.onnx.export(workload.expression, inputs, path, verbose=False)
            start = time.perf_counter()
            session = onnxruntime.InferenceSession(path, self.options, ["CPUExecutionProvider"])
            compile_ms = contenders.milliseconds_since(start)
        names = [argument.name for argument in session.get_inputs()]
        call = functools.partial(session.run, None, dict(zip(names, workload.inputs, strict=True)))
        yield Runner("static shapes", call, list, compile_ms)


def enter_contenders(options: argparse.Namespace) -> list[Contender]:
    import torch._inductor.config

    torch._inductor.config.freezing = True  # it folds and packs the weights, as kiln does
    library = options.build.resolve() / "benchmarks/libkiln_race.so"
    peers = (contenders.TorchEager, contenders.TorchCompile, OnnxRuntime, contenders.Iree)
    return [
        contenders.Kiln(library, options.target, options.threads),
        *(peer(options.threads) for peer in peers if peer.name in options.peer),
    ]


def race_model(
    options: argparse.Namespace,
    racers: Sequence[Contender],
    module: FirstResult,
    inputs: Sequence[Tensor],
    program: Path,
) -> report.Row:
    """kiln runs the program that serves every length. The peers know the shapes."""
    static = program.with_suffix(".static.mlir")
    if "IREE" in options.peer and not static.exists():
        static.write_text(contenders.Iree.text_of(module, inputs, []))
    exact = module(*inputs).numpy()
    result = Result(exact, exact.dtype, absolute=10 * TOLERANCE * float(np.abs(exact).max()))
    workload = Workload([tensor.numpy() for tensor in inputs], [result], module)
    workload.files = {report.KILN: program, "IREE": static}
    workload.is_model = True
    with torch.inference_mode():
        return race.race(program.stem, workload, racers, options.rounds)


def print_race(rows: Sequence[report.Row], racers: Sequence[Contender]) -> None:
    names = [racer.name for racer in racers]
    lines = [["Batch 1, ms", *names, "Speed-up"]]
    for row in rows:
        times = [report.figure(row.best[n].run_ms) if n in row.best else "-" for n in names]
        lines.append([row.workload, *times, report.figure(row.speed_up, "x")])
    mean = report.figure(report.mean_speed_up(rows), "x")
    print(f"\n{report.table([*lines, ['geometric mean', *[''] * len(names), mean]])}\n")
    for row in rows:
        for note in row.notes:
            print(f"- {row.workload}: {note}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev models", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, default=Path(".cache/models"), help="for exports")
    parser.add_argument("--target", default="cpu", help="kiln's target (default: cpu)")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--race", action="store_true", help="also race every peer")
    parser.add_argument("--peer", action="append", choices=PEERS, help="race this; may repeat")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each (default: 7)")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in MODELS]:
        parser.error(f"no model {unknown[0]}; there are {', '.join(MODELS)}")
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    options.peer = options.peer or (PEERS if options.race else ())
    return options


def main() -> None:
    options = parse_options()
    if options.peer:
        timing.restart_with_malloc_settings(options.build)
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    racers = enter_contenders(options) if options.peer else []

    lines = [["Model", "Error", "Compile, s", "Run, ms", "Kernels", "Weights, MB", "Peak, MB"]]
    rows, wrong = [], []
    for name in options.names or MODELS:
        model, program = MODELS[name], options.folder / f"{name}.kiln"
        module, inputs = model.load(), model.inputs(RACED_LENGTH)
        if not program.exists():
            print(f"exporting {program}", file=sys.stderr)
            lengths = [(k, 1) for k in range(len(inputs)) if model.is_sequence]
            kiln.torch.export(module, inputs, lengths).save(program)
        error = largest_error(options, model, module, program)
        if not error <= TOLERANCE:
            wrong.append(name)
        flags = [*save_inputs(program, RACED_LENGTH, inputs), f"--threads={options.threads}"]
        timed = json.loads("".join(run_kiln(options, "bench", program, *flags, "--json")[:-1]))
        peak = run_kiln(options, "run", program, *flags, "--output", os.devnull)[-1]
        weights = sum(tensor.nbytes for tensor in module.parameters())
        times = map(report.figure, (timed["compile_ms"] / 1e3, timed["median_ms"]))
        megabytes = map(report.figure, (weights / 1e6, int(peak) / 1e6))
        lines.append([name, f"{error:.1e}", *times, str(timed["kernels"]), *megabytes])
        if racers:
            rows.append(race_model(options, racers, module, inputs, program))
    print(report.table(lines))
    if racers:
        print_race(rows, racers)
    if wrong:
        sys.exit(f"models: kiln differs from PyTorch by more than {TOLERANCE} on {wrong[0]}")


if __name__ == "__main__":
    main()
