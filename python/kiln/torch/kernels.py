"""Calls a compiled run of operators on PyTorch's tensors, threads and stream."""

import contextlib
import threading
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import kiln
from kiln.torch.signature import Argument, Dense, Result, gpu_vendor, span_of
from kiln.torch.weights import Binding, can_watch, watch

# Packing pays only if it serves a few calls.
_BRIEF_BINDING = 4

_thread = threading.local()


def _context_for(device: Any) -> kiln.Context:
    """On the CPU, PyTorch's own OpenMP threads run the kernels, so that no two pools spin."""
    contexts = _thread.__dict__.setdefault("contexts", {})
    key = (device, torch.get_num_threads())
    if key not in contexts:
        is_shared = device.type == "cpu" and torch.backends.openmp.is_available()
        contexts[key] = kiln.Context(key[1], openmp=torch._C.__file__ if is_shared else None)
    context: kiln.Context = contexts[key]
    return context


@contextlib.contextmanager
def _on_stream(device: Any, context: kiln.Context) -> Iterator[None]:
    with torch.cuda.device(device):
        context.use_stream(torch.cuda.current_stream(device).cuda_stream)
        yield


def _overlap(read: Any, written: Any) -> bool:
    start, other = read.const_data_ptr(), written.const_data_ptr()
    return bool(start < other + written.nbytes and other < start + span_of(read) * read.itemsize)


@dataclass(frozen=True)
class _Variant:
    """The program, compiled for the arguments at some positions to be bound."""

    module: kiln.Module
    bound: list[int]
    others: list[int]
    bindings: Any  # by the first weight's memory, since equal layers share one graph


class Kernels:
    """A result that is an integer is the position of the argument that it updates."""

    def __init__(
        self,
        program: kiln.Program,
        arguments: list[Argument],
        results: list[Result | int],
        weights: list[int],
        device: Any,
        options: dict[str, Any],
    ) -> None:
        self.__name__ = "kernels"  # in the code of the graph that calls it
        self.program = program
        self._arguments, self._results, self._weights = arguments, results, weights
        self._updated = {result for result in results if isinstance(result, int)}
        self._device = device
        self._options = {"target": "cpu" if device.type == "cpu" else gpu_vendor(), **options}
        self._lock = threading.Lock()
        self._variant: _Variant | None = None

    def __call__(self, *values: Any) -> list[Any]:
        context = _context_for(self._device)
        if self._device.type == "cpu":
            return self._run(values, context)
        with _on_stream(self._device, context):
            results = self._run(values, context)
            # PyTorch's own synchronizations would never report a failed check.
            if not torch.cuda.is_current_stream_capturing():
                context.check_assertions()
            return results

    def _run(self, values: Sequence[Any], context: kiln.Context) -> list[Any]:
        with self._lock:
            function, positions = self._function_for(values, context)
        if self._updated:
            values = self._apart(values, positions)
        views: list[kiln.View] = []
        alive: list[Any] = []
        first_views = {}
        for k in positions:
            first_views[k] = len(views)
            self._arguments[k].add_views(values[k], views, alive)
        tensors: list[Any] = [None] * len(self._results)

        def allocate(output: int, _: kiln.DType, shape: tuple[int, ...]) -> kiln.View:
            result = self._results[output]
            if isinstance(result, int):
                return views[first_views[result]]
            tensors[output], view = result.allocate(shape)
            return view

        function.call_allocating(views, allocate, context)
        return tensors

    def _apart(self, values: Sequence[Any], positions: list[int]) -> list[Any]:
        """TorchDynamo does not guard against an input that overlaps one that is updated."""
        written = {values[k].untyped_storage() for k in self._updated}
        apart = list(values)
        for k in positions:
            if k in self._updated or not torch.is_tensor(values[k]):
                continue
            if values[k].untyped_storage() in written and any(
                _overlap(values[k], values[j]) for j in self._updated
            ):
                apart[k] = values[k].clone()
        return apart

    def _function_for(
        self, values: Sequence[Any], context: kiln.Context
    ) -> tuple[kiln.Function, list[int]]:
        """Also gives the positions of the arguments that it takes."""
        variant = self._variant or self._compile([k for k in self._weights if can_watch(values[k])])
        if not variant.bound:
            return variant.module.function("main"), variant.others
        weights = [values[k] for k in variant.bound]
        key = weights[0].untyped_storage()
        binding = variant.bindings.get(key)
        changed = binding.changed(weights) if binding else range(len(weights))
        if changed:
            was_brief = binding is not None and binding.calls < _BRIEF_BINDING
            is_restless = was_brief and binding.follows_a_brief_one
            dropped = {k for k in changed if is_restless or not can_watch(weights[k])}
            if dropped:
                self._compile([at for k, at in enumerate(variant.bound) if k not in dropped])
                return self._function_for(values, context)
            variant.bindings.pop(key, None)
            binding = None  # frees the old copies first
            binding = variant.bindings[key] = self._bind(variant, weights, context)
            binding.follows_a_brief_one = was_brief
        binding.calls += 1
        return binding.function, variant.others

    def _compile(self, bound: list[int]) -> _Variant:
        names = [self._name_of(k) for k in bound]
        module = kiln.compile(self.program, weights=names, **self._options)
        others = sorted(set(range(len(self._arguments))) - set(bound))
        self._variant = _Variant(module, bound, others, weakref.WeakKeyDictionary())
        return self._variant

    def _bind(self, variant: _Variant, weights: Sequence[Any], context: kiln.Context) -> Binding:
        stamps = [watch(weight) for weight in weights]
        views: list[kiln.View] = []
        alive: list[Any] = []
        for k, weight in zip(variant.bound, weights, strict=True):
            self._arguments[k].add_views(weight, views, alive)
        named = dict(zip(map(self._name_of, variant.bound), views, strict=True))
        return Binding(variant.module.bind(named, context).function("main"), stamps)

    def _name_of(self, position: int) -> str:
        argument = self._arguments[position]
        assert isinstance(argument, Dense)
        return argument.name
