"""Times PyTorch, which calls cuBLAS and its own attention, and torch.compile.

It answers as worker.cpp does, in a process of its own, so that the run outlives whatever it does.
The requests are "version", "eager WORKLOAD" and "compiled WORKLOAD".
"""

from __future__ import annotations

import contextlib
import functools
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.bundle import workloads
from benchmarks.kernels.suite import Array, Tensor

Form = tuple[Callable[..., Any], Sequence[Tensor]]


def to_gpu(array: Array) -> Tensor:
    raw = torch.from_numpy(np.ascontiguousarray(array).reshape(-1).view(np.uint8)).cuda()
    return raw.view(getattr(torch, array.dtype.name)).reshape(array.shape)


@functools.cache
def forms_of(name: str) -> list[Form]:
    """The plain expression comes first."""
    workload = workloads.make(name)
    if workload.expression is None:
        return []
    inputs = [to_gpu(array) for array in workload.inputs]
    outputs = [to_gpu(np.empty(result.exact.shape, result.dtype)) for result in workload.results]
    forms: list[Form] = [(form, inputs) for form in (workload.expression, *workload.on_gpu)]
    return forms + [(form, [*inputs, *outputs]) for form in workload.in_place]


def seconds_of(function: Callable[..., Any], arguments: Sequence[Tensor]) -> float:
    """By the same method as kiln's."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            function(*arguments)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    batch(3)
    calls = int(5e-3 / batch(1)) + 1
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.1:
        times.append(batch(calls))
    return statistics.median(times) / calls


def answer(verb: str, name: str = "") -> object:
    if verb == "version":
        if not torch.cuda.is_available():
            raise RuntimeError("it sees no GPU")
        return torch.__version__
    if not (forms := forms_of(name)):
        return ""
    if verb == "compiled":
        torch.compiler.reset()
        return seconds_of(torch.compile(forms[0][0], dynamic=False), forms[0][1])
    times = []
    for form in forms[1:]:
        with contextlib.suppress(RuntimeError):  # some suit only a CPU
            times.append(seconds_of(*form))
    return min([seconds_of(*forms[0]), *times])


def main() -> None:
    for line in sys.stdin:
        try:
            print(f"\n@ done {answer(*line.split())}", flush=True)
        except Exception as error:
            print(f"\n{' '.join(str(error).split())[:200]}\n@ fault", flush=True)


if __name__ == "__main__":
    main()
