"""A run of a graph's nodes that becomes one kiln function."""

import operator
from collections.abc import Callable, Collection
from typing import Any, Protocol

import torch
from torch.fx import GraphModule, Node

import kiln
from kiln.torch.dtypes import STORED, Value, from_stored, to_stored
from kiln.torch.errors import UnsupportedError
from kiln.torch.kernels import Kernels
from kiln.torch.layout import example_of, inverse, memory_order, offset_of, permuted
from kiln.torch.lowering import Lowering, as_tensor, attribute_of
from kiln.torch.operators.axes import aten
from kiln.torch.operators.shapes import base_of, is_view, readers_of
from kiln.torch.signature import Argument, Dense, Number, Result, Size, Strided
from kiln.torch.sizes import Expression, Sizes, limits_of

SEED = "seed"  # stands among the sources of arguments

_LOOKUPS = (aten.embedding.default, aten.index.Tensor, aten.index_select.default)


class Outside(Protocol):
    """What has run by the time that a segment does."""

    module: GraphModule
    shape_env: Any

    def is_repeated(self, node: Node) -> bool:
        """Whether the node costs nothing, so that each user makes it again."""

    def knows(self, symbol: Expression) -> bool: ...


def _unless_plain(order: list[int] | None) -> list[int] | None:
    return None if order is None or order == sorted(order) else order


def _repays_binding(node: Node) -> bool:
    """A table that is only looked up in would be copied for nothing."""
    return any(not is_view(user) and user.target not in _LOOKUPS for user in readers_of(node))


class Segment:
    replaces_eager = True

    def __init__(self, outside: Outside, device: Any) -> None:
        self.builder = kiln.Builder("main")
        self.device = device
        self.nodes: dict[Node, None] = {}  # in order
        self.arguments: dict[Any, Argument] = {}  # by node, by symbol, or SEED
        self._outside = outside
        self._inputs: dict[Node, kiln.Tensor] = {}
        self._updates: dict[Node, kiln.Tensor] = {}
        self._symbols: dict[Expression, Value] = {}
        self._unset: dict[Expression, kiln.Index] = {}  # dimensions that no input has yet
        self._first_seed: kiln.Scalar | None = None
        self._seeds = 0
        self._lowering = Lowering(self, Sizes(self.builder, self._symbol), self._value)

    def add(self, node: Node) -> None:
        """If it raises, the segment may hold some of the node's checks, and must be dropped."""
        if node.target == aten.copy_.default:
            self._update(node)
        else:
            self._lowering.add(node)
        picks = [user for user in node.users if user.target is operator.getitem]
        for pick in picks:
            self._lowering.add(pick)
        self.nodes |= dict.fromkeys([node, *picks])

    def seed(self) -> kiln.Scalar:
        if self._first_seed is None:
            self._first_seed = self.builder.scalar_input(SEED, kiln.i64)
            self.arguments[SEED] = Dense(SEED, None)
        self._seeds += 1
        return self._first_seed + self._seeds

    def finish(
        self, outputs: list[Node], steady: Collection[Node], options: dict[str, Any]
    ) -> Callable[..., list[Any]]:
        """`steady` are the inputs that are likely to be the same in the next call."""
        results: list[Result | int] = [self._output(node) for node in outputs]
        for node, value in self._updates.items():
            self.builder.output_in_place(self._inputs[node], value)
            results.append(list(self.arguments).index(node))
        if not results:  # it only checks
            self.builder.output(kiln.fill([0], 0, kiln.i8))
            results.append(Result(torch.int8, self.device, None))
        for symbol, size in self._unset.items():
            self.builder.input(f"{symbol}.carrier", kiln.i8, [0, size])
            self.arguments[symbol] = Size()
        weights = [
            position
            for position, (node, argument) in enumerate(self.arguments.items())
            if isinstance(argument, Dense) and node in steady and _repays_binding(node)
        ]
        arguments = list(self.arguments.values())
        return Kernels(self.builder.finish(), arguments, results, weights, self.device, options)

    def _value(self, node: Node) -> Value:
        if node.op == "get_attr":
            return attribute_of(self._outside.module, node)
        if self._outside.is_repeated(node):
            return self._lowering.add(node)
        example = example_of(node)
        order = memory_order(example)
        stored = self._strided_input(node) if order is None else self._dense_input(node, order)
        return from_stored(stored, example.dtype)

    def _dense_input(self, node: Node, order: list[int]) -> kiln.Tensor:
        example = example_of(node)
        shape = self._lowering.sizes.shape(example)
        shape = [shape[axis] for axis in order]
        self._inputs[node] = self.builder.input(node.name, STORED[example.dtype], shape)
        self.arguments[node] = Dense(node.name, _unless_plain(order))
        self._unset = {
            symbol: size
            for symbol, size in self._unset.items()
            if not any(map(size.same_as, shape))
        }
        # A GPU's function would look on the host for an input's element that decides a size.
        stored = self._inputs[node]
        if self.device.type != "cpu":
            stored = kiln.broadcast_to(stored, shape)
        return permuted(stored, inverse(order))

    def _strided_input(self, node: Node) -> kiln.Tensor:
        example, name = example_of(node), node.name
        shape = self._lowering.sizes.shape(example)
        memory = self.builder.input(name, STORED[example.dtype], [self.builder.dim(f"{name}.span")])
        known = [stride if isinstance(stride, int) else None for stride in example.stride()]
        strides: list[Any] = list(known)
        for axis in (axis for axis, stride in enumerate(known) if stride is None):
            strides[axis] = self.builder.dim(f"{name}.stride{axis}")
            self.builder.input(f"{name}.stride{axis}.carrier", kiln.i8, [0, strides[axis]])
        self.arguments[node] = Strided(known)
        return kiln.generic(shape, lambda *i: memory[offset_of(i, strides)])

    def _symbol(self, symbol: Expression) -> Value | None:
        if symbol in self._symbols or not self._outside.knows(symbol):
            return self._symbols.get(symbol)
        least, most = limits_of(symbol, self._outside.shape_env)
        value: Value
        if not symbol.is_integer:
            value = self.builder.scalar_input(str(symbol), kiln.f64)
            self.arguments[symbol] = Number(torch.float64)
        elif least is None or least < 0:
            value = self.builder.index_input(str(symbol))
            self.arguments[symbol] = Number(torch.int64)
        else:
            value = self._unset[symbol] = self.builder.dim(str(symbol), least, most)
        self._symbols[symbol] = value
        return value

    def _update(self, node: Node) -> None:
        target, example = node.args[0], example_of(node.args[0])
        new = self._lowering.conform(self._lowering.value(node.args[1]), example)
        self._lowering.value(target)
        argument = self.arguments.get(target)
        views = [each for each in self.arguments if isinstance(each, Node) and each is not target]
        if not isinstance(argument, Dense) or target in map(base_of, views):
            raise UnsupportedError("its target is not dense, or is also read through a view")
        argument.is_updated = True
        self._updates[target] = to_stored(permuted(new, argument.order or []), example.dtype)
        self._lowering.values[node] = new

    def _output(self, node: Node) -> Result:
        example, value = example_of(node), as_tensor(self._lowering.value(node))
        if not isinstance(example, torch.Tensor):
            self.builder.output(value)
            dtype = {kiln.i1: torch.bool, kiln.i64: torch.int64, kiln.f64: torch.float64}
            return Result(dtype[value.type], self.device, None)
        order = _unless_plain(memory_order(example))
        self.builder.output(to_stored(permuted(value, order or []), example.dtype))
        return Result(example.dtype, example.device, order)
