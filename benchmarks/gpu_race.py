#!/usr/bin/env python3
"""Checks each workload's result on this machine's GPU, and times it.

It runs in the folder that `./dev gpu-bundle` makes, and needs NumPy and ml_dtypes. If PyTorch is
installed and sees the GPU, that and torch.compile are timed too. Every time is the median of
batches of calls that are queued one behind another, on tensors that are already on the GPU.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gpu_workloads as shared
from suite import WORKLOADS, Array, Tensor, Workload

HERE = Path(__file__).resolve().parent
RUNNER = HERE / "kiln-run"


def to_gpu(array: Array) -> Tensor:
    import torch

    raw = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8)).cuda()
    return raw.view(getattr(torch, array.dtype.name)).reshape(array.shape)


def time_torch(function: Callable[..., Any], arguments: Sequence[Tensor]) -> float | None:
    """In milliseconds; none if PyTorch cannot run it here."""
    import torch

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3 / calls

    try:
        batch(3)
    except Exception as error:  # such as a type that this GPU or this version lacks
        print(f"PyTorch failed: {str(error)[:200]}", file=sys.stderr)
        return None
    calls = int(5 / batch(1)) + 1
    return statistics.median(batch(calls) for _ in range(21))


def time_peers(workload: Workload) -> tuple[float | None, float | None]:
    """The best of the eager forms, and torch.compile."""
    if not shared.HAS_TORCH or workload.expression is None:
        return None, None
    import torch

    if not torch.cuda.is_available():
        return None, None
    inputs = [to_gpu(array) for array in workload.inputs]
    outputs = [to_gpu(np.empty(result.exact.shape, result.dtype)) for result in workload.results]
    eager = [time_torch(form, inputs) for form in (workload.expression, *workload.on_gpu)]
    eager += [time_torch(form, [*inputs, *outputs]) for form in workload.in_place]
    torch.compiler.reset()
    compiled = time_torch(torch.compile(workload.expression, dynamic=False), inputs)
    return min((each for each in eager if each), default=None), compiled


def race(name: str) -> bool:
    """Prints a row of the table."""
    workload = shared.make_workload(name)
    with tempfile.TemporaryDirectory() as folder:
        inputs = shared.save_inputs(workload, Path(folder))
        command: shared.Command = [RUNNER, HERE / "modules" / f"{name}.kmod", *inputs]
        try:
            wrong = shared.count_wrong(command, workload, Path(folder))
            own = shared.bench(command)["median_ms"]
        except shared.KilnError as error:
            print(f"| {name} | FAILED: {error} |", flush=True)
            return False
    cells = [
        name,
        f"{wrong} WRONG" if wrong else "right",
        f"{workload.least_bytes / own / 1e6:.0f}",
        f"{workload.flops / own / 1e9:.1f}" if workload.flops else "",
        *(f"{each * 1e3:.1f}" if each else "" for each in (own, *time_peers(workload))),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return wrong == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help="default: all")
    options = parser.parse_args()

    # The bundle holds the one library that the machine may lack.
    libraries = [str(HERE / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, libraries))
    devices = shared.output_of([RUNNER, "--devices"])
    print(devices)
    if " device 0: " not in devices:
        sys.exit("there is no GPU to run on")
    print("| Workload | Result | GB/s | TFLOP/s | kiln, us | PyTorch, us | torch.compile, us |")
    print("|---|---|--:|--:|--:|--:|--:|")
    verdicts = [race(name) for name in options.workloads]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
