"""Races kiln's torch.compile back end against Inductor. docs/performance.md has the method."""

from __future__ import annotations

import argparse
import contextlib
import copy
import functools
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers
from torch._dynamo.utils import compilation_time_metrics
from torch.utils._pytree import tree_leaves

import kiln.torch
from benchmarks.measure import report, timing
from benchmarks.models.architectures import ARCHITECTURES, TRAINED, Architecture, Inputs
from kiln.torch.kernels import Kernels
from kiln.torch.partition import Partition

TOLERANCE = 1e-4  # of the error's norm, against the result's
LOSS_TOLERANCE = 5e-3  # after some steps, in which roundings grow
STEPS = 8
EAGER = "eager"

# Freezing lets Inductor fold and pack the weights, and then miss any change to them.
INDUCTORS = {"Inductor": {}, "frozen": {"freezing": True}}


@dataclass
class Entrant:
    call: Callable[[], Any]
    first_seconds: float = 0  # of the first call, tracing included
    own_seconds: float = 0  # of that, after the graph of ATen operators is traced
    turns: list[float] = field(default_factory=list)

    @property
    def milliseconds(self) -> float:
        return statistics.median(self.turns) * 1e3


@contextlib.contextmanager
def compiling(entrant: Entrant) -> Iterator[None]:
    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            entrant.own_seconds -= time.perf_counter()
            result = method(*arguments)
            entrant.own_seconds += time.perf_counter()
            return result

        return call

    compilation_time_metrics.clear()
    with contextlib.ExitStack() as stack:
        for owner, name in ((Partition, "rewrite"), (Kernels, "_compile"), (Kernels, "_bind")):
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        start = time.perf_counter()
        yield
        entrant.first_seconds = time.perf_counter() - start
    entrant.own_seconds += sum(compilation_time_metrics.get("compile_fx_inner", []))


def compiled(function: Any, name: str) -> Any:
    if name == EAGER:
        return function
    if name == report.KILN:
        return torch.compile(function, backend="kiln")
    return torch.compile(function, options=INDUCTORS[name])


def error_of(got: Any, wanted: Any) -> float:
    pairs = zip(tree_leaves(got), tree_leaves(wanted), strict=True)
    errors = [(a - b).norm() / b.norm() for a, b in pairs if torch.is_tensor(b)]
    return float(torch.stack(errors).max())


def enter_inference(architecture: Architecture, names: list[str]) -> dict[str, Entrant]:
    entrants, model, inputs = {}, architecture.model().eval(), architecture.inputs()
    if architecture.other_sizes:
        for tensor in inputs.values():
            torch._dynamo.maybe_mark_dynamic(tensor, [2, 3])
    checked = [inputs, *(make() for make in architecture.other_sizes)]
    wanted = [model(**each) for each in checked]
    for name in names:
        function = compiled(copy.deepcopy(model), name)
        entrants[name] = Entrant(functools.partial(function, **inputs))
        with compiling(entrants[name]), torch._inductor.config.patch(INDUCTORS.get(name, {})):
            entrants[name].call()
        if name == report.KILN:
            error = error_of([function(**each) for each in checked], wanted)
            if not error <= TOLERANCE:
                sys.exit(f"inductor: kiln's result differs from eager mode's by {error:.1e}")
    return entrants


def loss_of(model: Any, inputs: Inputs) -> Any:
    if "input_ids" in inputs:
        return model(**inputs, labels=inputs["input_ids"]).loss
    logits = model(**inputs)
    return torch.nn.functional.cross_entropy(logits, torch.arange(len(logits)) % logits.shape[1])


def training_step(model: Any, inputs: Inputs, name: str) -> Callable[[], float]:
    forward = compiled(loss_of, name)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = forward(model, inputs)
        loss.backward()
        optimizer.step()
        return float(loss)

    return step


def enter_training(architecture: Architecture, names: list[str]) -> dict[str, Entrant]:
    entrants, curves, inputs = {}, {}, architecture.inputs()
    for name in names:
        entrants[name] = Entrant(training_step(architecture.model().train(), inputs, name))
        with compiling(entrants[name]):
            curves[name] = [entrants[name].call()]
        curves[name] += [entrants[name].call() for _ in range(STEPS - 1)]
    torch.testing.assert_close(curves[report.KILN], curves[EAGER], rtol=LOSS_TOLERANCE, atol=0)
    return entrants


def take_turns(entrants: list[Entrant], rounds: int) -> None:
    for first in range(rounds):
        for k in range(len(entrants)):
            entrant = entrants[(first + k) % len(entrants)]
            timing.wait_for_idle_threads()
            entrant.call()
            entrant.turns.append(statistics.median(timing.time_calls(entrant.call, 0.2)))


def race(kind: str, models: dict[str, Architecture], options: argparse.Namespace) -> report.Table:
    is_training = models is TRAINED
    peers = [] if options.eager else ["Inductor"] if is_training else list(INDUCTORS)
    names = [report.KILN, EAGER, *peers]
    lines = [[f"{kind}, ms", *names, "Speed-up", "Back end, s", "First call, s"]]
    speed_ups, compile_shares = [], []
    for model in (name for name in models if name in (options.names or models)):
        torch.compiler.reset()
        with torch.set_grad_enabled(is_training):
            entrants = (enter_training if is_training else enter_inference)(models[model], names)
            take_turns(list(entrants.values()), options.rounds)
        own, rival = entrants[report.KILN], entrants[peers[0] if peers else EAGER]
        best = min(entrants[name].milliseconds for name in peers or [EAGER])
        speed_ups.append(best / own.milliseconds)
        compile_shares.append(own.own_seconds / (rival.own_seconds or own.own_seconds))
        lines.append(
            [
                model,
                *(report.figure(each.milliseconds) for each in entrants.values()),
                report.figure(speed_ups[-1], "x"),
                f"{own.own_seconds:.2f} / {rival.own_seconds:.1f}",
                f"{own.first_seconds:.1f} / {rival.first_seconds:.1f}",
            ]
        )
        print(*lines[-1], sep="\t", file=sys.stderr)
    if speed_ups:
        mean = report.figure(statistics.geometric_mean(speed_ups), "x")
        share = f"{statistics.geometric_mean(compile_shares):.1%}" if peers else ""
        lines.append(["geometric mean", *[""] * len(names), mean, share, ""])
    return lines


def parse_options() -> argparse.Namespace:
    known = [*ARCHITECTURES, *TRAINED]
    parser = argparse.ArgumentParser(prog="./dev models --torch", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(known))
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    parser.add_argument("--eager", action="store_true", help="race only eager mode")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each (default: 5)")
    report.add_write_option(parser)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no model {unknown[0]}; there are {', '.join(known)}")
    if options.write and options.names:
        parser.error("--write needs a whole race")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    timing.restart_with_malloc_settings(options.build)
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    torch._dynamo.config.allow_rnn = True
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache  # so that compile times are real
        # The first compilation also imports the compiler and precompiles its headers.
        for name in [report.KILN] if options.eager else [report.KILN, "Inductor"]:
            compiled(lambda x: x.exp().sum(), name)(torch.ones(1 << 16))
        tables = [
            race("Inference", ARCHITECTURES, options),
            race("Training step", TRAINED, options),
        ]
    left = kiln.torch.fallbacks().items()
    report.publish(
        options.write,
        "torch",
        [table for table in tables if len(table) > 1],
        report.machine(torch.get_num_threads(), report.versions_of("kiln", "torch")),
        *(f"- kiln leaves {operator} to PyTorch: {reason}" for operator, reason in left),
    )


if __name__ == "__main__":
    main()
