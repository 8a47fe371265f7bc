"""Programs outside the suite, in search of one on which kiln loses. Each is a PyTorch function,
which is exported for kiln and IREE. They are in the files beside this one."""

from __future__ import annotations

import inspect
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import DTypeLike
from torch.utils.flop_counter import FlopCounterMode

import kiln.torch
from benchmarks.kernels.contenders import Iree, Kiln, from_torch, to_torch
from benchmarks.kernels.suite import Array, Result, Workload, gaussian, wide
from benchmarks.measure import report

Function = Callable[..., Any]


@dataclass(frozen=True)
class Input:
    """Normally distributed, or else uniform `within` a range."""

    shape: tuple[int, ...]
    dtype: DTypeLike = np.float32
    within: tuple[float, float] | None = None
    dynamic: tuple[int, ...] = ()  # the axes whose sizes kiln and IREE learn only at the call

    def draw(self, random: Generator) -> Array:
        if self.within is None:
            return gaussian(random, self.shape, self.dtype)
        values = np.asarray(random.uniform(*self.within, self.shape))
        return (np.floor(values) if is_integer(self.dtype) else values).astype(self.dtype)


def is_integer(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).kind in "biu"


@dataclass
class Program:
    function: Function
    inputs: Sequence[Input]
    flops: int | None
    bytes_read: int | None
    integer_slack: int

    def exported(self, inputs: Sequence[Array], folder: Path, suffix: str = ".kiln") -> Path:
        """In kiln text or, for IREE, in MLIR. That takes seconds, so it is kept."""
        path = folder / f"{self.function.__name__}{suffix}"
        module = torch.nn.Module()
        module.forward = self.function
        tensors = [to_torch(array) for array in inputs]
        dynamic = [(i, axis) for i, given in enumerate(self.inputs) for axis in given.dynamic]
        folder.mkdir(exist_ok=True)
        with torch.inference_mode(False):
            if suffix == ".kiln":
                kiln.torch.export(module, tensors, dynamic).save(path)
                return path
            stamp = f"// {zlib.crc32(inspect.getsource(self.function).encode())} {self.inputs}\n"
            if not path.exists() or not path.read_text().endswith(stamp):
                path.write_text(Iree.text_of(module, tensors, dynamic) + stamp)
        return path

    def result_near(self, eager: Array) -> Result:
        if is_integer(eager.dtype):
            return Result(wide(eager), eager.dtype, absolute=self.integer_slack)
        # Enough for another order of summing, or for two roundings of a small float.
        step = torch.finfo(getattr(torch, eager.dtype.name)).eps
        tolerance = max(2 * step, 1e-4 if eager.itemsize < 8 else 1e-10)
        typical = math.sqrt(np.square(wide(eager)).mean())
        return Result(wide(eager), eager.dtype, tolerance, tolerance * typical)

    def workload(self, random: Generator, folder: Path, is_for_iree: bool) -> Workload:
        inputs = [given.draw(random) for given in self.inputs]
        # The reference avoids oneDNN, whose integer products saturate without VNNI.
        plain = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
        with plain, FlopCounterMode(display=False) as counter:
            eager = from_torch(self.function(*map(to_torch, inputs)))
        files = {Kiln.name: self.exported(inputs, folder)}
        if is_for_iree:
            files[Iree.name] = self.exported(inputs, folder, ".mlir")
        return Workload(
            inputs,
            [self.result_near(array) for array in eager],
            self.function,
            bytes_read=self.bytes_read,
            flops=self.flops or counter.get_total_flops(),
            files=files,
        )


PROGRAMS: dict[str, Program] = {}


def program(
    *inputs: Input | tuple[int, ...],
    flops: int | None = None,
    bytes_read: int | None = None,
    integer_slack: int = 0,
) -> Callable[[Function], Function]:
    """A bare shape is an f32 input. `flops` is for products that PyTorch does not count, and
    `integer_slack` for results that are rounded to integers, where a tie may fall either way."""

    def register(function: Function) -> Function:
        given = [each if isinstance(each, Input) else Input(each) for each in inputs]
        PROGRAMS[function.__name__] = Program(function, given, flops, bytes_read, integer_slack)
        return function

    return register


def of_roofline(row: report.Row, alone: dict[str, Any]) -> float:
    least_ns = max(row.least_bytes / alone["bandwidth_gb_per_s"], row.flops / alone["peak_gflops"])
    return float(least_ns / 1e6 / row.best[report.KILN].run_ms)


def cells(row: report.Row, contenders: Sequence[str], alone: dict[str, Any]) -> list[str]:
    times = [report.figure(row.best[n].run_ms) if n in row.best else "-" for n in contenders]
    return [
        row.workload,
        *times,
        report.figure(row.speed_up, "x"),
        f"{of_roofline(row, alone):.0%}",
    ]


def table(
    rows: Sequence[report.Row], contenders: Sequence[str], alone: dict[str, Any]
) -> report.Table:
    names = [name for name in contenders if any(name in row.best for row in rows)]
    mean = report.figure(report.mean_speed_up(rows), "x")
    return [
        ["Program, ms", *names, "Speed-up", "Of roofline"],
        *(cells(row, names, alone) for row in rows),
        ["geometric mean", *[""] * len(names), mean, ""],
    ]
