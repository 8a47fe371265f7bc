"""Changes one thing in a workload or a gallery program, in search of a cliff beside it."""

from __future__ import annotations

import dataclasses
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from ml_dtypes import bfloat16
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import gallery
from benchmarks.gallery.program import Input, Program
from benchmarks.kernels.contenders import to_torch
from benchmarks.kernels.suite import WORKLOADS, Array, Tensor
from benchmarks.measure import report

Change = tuple[str, Program]

# A cliff is below both.
LEAST_SPEED_UP = 0.8
LEAST_OF_ROOFLINE = 0.5


def original(name: str) -> Program | None:
    if name in gallery.PROGRAMS:
        return dataclasses.replace(gallery.PROGRAMS[name], flops=None, bytes_read=None)

    def described(array: Array) -> Input:
        if array.ndim and not gallery.is_integer(array.dtype):
            return Input(array.shape, array.dtype)
        low = 0 if array.dtype == np.int64 else float(array.min())  # an index
        return Input(array.shape, array.dtype, (low, float(array.max())))

    workload = WORKLOADS[name](np.random.default_rng(0))
    if workload.expression is None:
        return None
    return Program(workload.expression, [described(x) for x in workload.inputs], None, None, 0)


def elements(program: Program) -> int:
    return sum(math.prod(given.shape) for given in program.inputs)


def work(program: Program) -> int:
    """The elements that eager mode would write, and its products. It allocates nothing."""

    class Counter(TorchDispatchMode):  # type: ignore[misc]
        written = 0

        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = op(*args, **(kwargs or {}))
            self.written += result.numel() if isinstance(result, torch.Tensor) else 0
            return result

    with FakeTensorMode(), FlopCounterMode(display=False) as products, Counter() as counter:
        dtypes = [getattr(torch, np.dtype(given.dtype).name) for given in program.inputs]
        program.function(
            *(torch.empty(x.shape, dtype=t) for x, t in zip(program.inputs, dtypes, strict=True))
        )
    return int(counter.written + products.get_total_flops() // 16)


def with_size(program: Program, old: int, new: int) -> Program:
    def resized(given: Input) -> Input:
        shape = tuple(new if size == old else size for size in given.shape)
        dynamic = tuple(axis for axis in given.dynamic if shape[axis] > 1)
        is_index = gallery.is_integer(given.dtype) and given.within == (0, old)
        return Input(shape, given.dtype, (0, new) if is_index else given.within, dynamic)

    return dataclasses.replace(program, inputs=[resized(given) for given in program.inputs])


def sizes_of(program: Program) -> list[int]:
    return sorted({size for given in program.inputs for size in given.shape if size > 1})


def resize(program: Program, draw: random.Random) -> Change:
    """Another size makes up for a small one, or the call's overhead would hide the kernel."""
    old = draw.choice(sizes_of(program))
    prime = next(n for n in range(old + 1, 2 * old + 2) if all(n % d for d in range(2, n)))
    new = draw.choice([size for size in (1, 3, prime) if size != old])
    changed, label = with_size(program, old, new), f"{old} to {new}"
    others = [size for size in sizes_of(program) if size not in (old, new)]
    if others and new < old:
        other = draw.choice(others)
        axes = max(given.shape.count(other) for given in program.inputs)
        factor = int((elements(program) / elements(changed)) ** (1 / axes))
        while factor > 1 and elements(with_size(changed, other, other * factor)) > elements(
            program
        ):
            factor //= 2
        if factor > 1:
            return f"{label}, {other} to {other * factor}", with_size(
                changed, other, other * factor
            )
    return label, changed


def make_dynamic(program: Program, draw: random.Random) -> Change:
    hidden = draw.choice([sizes_of(program), [draw.choice(sizes_of(program))]])
    inputs = [
        dataclasses.replace(x, dynamic=tuple(k for k, n in enumerate(x.shape) if n in hidden))
        for x in program.inputs
    ]
    label = f"{hidden[0]} dynamic" if len(hidden) == 1 else "all dynamic"
    return label, dataclasses.replace(program, inputs=inputs)


def large_input(program: Program, draw: random.Random) -> int:
    weights = [math.prod(given.shape) for given in program.inputs]
    return draw.choices(range(len(weights)), weights)[0]


def replace_input(program: Program, k: int, stored: Sequence[Input], restore: Any) -> Program:
    """The function gets `restore(*stored)` as its input `k`."""

    def changed(*inputs: Tensor) -> Any:
        end = k + len(stored)
        return program.function(*inputs[:k], restore(*inputs[k:end]), *inputs[end:])

    inputs = [*program.inputs[:k], *stored, *program.inputs[k + 1 :]]
    return dataclasses.replace(program, function=changed, inputs=inputs)


def transpose(program: Program, draw: random.Random) -> Change:
    given = program.inputs[k := large_input(program, draw)]
    last = len(given.shape) - 1
    axis, shape = draw.randrange(last), list(given.shape)
    shape[axis], shape[last] = shape[last], shape[axis]
    stored = Input(tuple(shape), given.dtype, given.within)
    changed = replace_input(program, k, [stored], lambda x: x.transpose(axis, last))
    return f"axes {axis} and {last} of input {k} swapped", changed


def retype(program: Program, draw: random.Random) -> Change:
    given = program.inputs[k := large_input(program, draw)]
    if given.dtype != np.float32:
        raise ValueError("only f32 has another type")
    dtype = np.dtype(draw.choice([np.float16, bfloat16, np.float64]))
    if dtype.itemsize == 2:
        stored = dataclasses.replace(given, dtype=dtype)
        return f"input {k} in {dtype}", replace_input(program, k, [stored], torch.Tensor.float)
    inputs = [
        dataclasses.replace(x, dtype=dtype) if x.dtype == np.float32 else x for x in program.inputs
    ]
    return f"all in {dtype}", dataclasses.replace(program, inputs=inputs)


def gather(program: Program, draw: random.Random) -> Change:
    given = program.inputs[k := large_input(program, draw)]
    axis = draw.choice([axis for axis, size in enumerate(given.shape) if size > 1])
    stored = [given, Input((given.shape[axis],), np.int64, (0, given.shape[axis]))]
    changed = replace_input(program, k, stored, lambda x, at: x.index_select(axis, at))
    return f"axis {axis} of input {k} gathered", changed


def changed(name: str, seed: int) -> Change | None:
    """A function may insist on its sizes or types, so this draws until PyTorch takes the change."""
    program, draw = original(name), random.Random(f"{name} {seed}")
    for _ in range(20 if program else 0):
        assert program
        try:
            change = draw.choice([resize, resize, make_dynamic, transpose, retype, gather])
            label, candidate = change(program, draw)
            if change is resize and work(candidate) > 4 * work(program):
                continue
            numbers = np.random.default_rng(0)
            candidate.function(*(to_torch(given.draw(numbers)) for given in candidate.inputs))
        except (IndexError, RuntimeError, TypeError, ValueError):
            continue
        return f"{name}:{seed} ({label})", candidate
    return None


def changes(names: Sequence[str], seed: int) -> Iterator[Change]:
    """A name may end in `:SEED`."""
    for word in names or [*WORKLOADS, *gallery.PROGRAMS]:
        name, _, own_seed = word.partition(":")
        if change := changed(name, int(own_seed or seed)):
            yield change


def is_cliff(row: report.Row, alone: dict[str, Any]) -> bool:
    is_behind = row.speed_up is not None and row.speed_up < LEAST_SPEED_UP
    return is_behind and gallery.of_roofline(row, alone) < LEAST_OF_ROOFLINE
