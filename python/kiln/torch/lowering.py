"""Writes the nodes of a graph of ATen operators with kiln's builder."""

import functools
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

import kiln
from kiln.torch.dtypes import STORED, DType, Value, convert, from_stored, held_type, typed, wrapped
from kiln.torch.errors import UnsupportedError
from kiln.torch.layout import Example, example_of
from kiln.torch.sizes import SYMBOLIC, Sizes, expression_of, numbers_in

Operator = Any  # an overload of ATen, or an operator that takes graphs
Rule = TypeVar("Rule", bound=Callable[..., Any])

MAX_RANK = 8
RULES: dict[Operator, Callable[..., Any]] = {}


def lowers(*operators: Operator) -> Callable[[Rule], Rule]:
    """Registers a rule. An operator with no overload named stands for all its functional ones.

    A rule takes a `Site` and then the schema's arguments in order, defaults included. It may leave
    out the last ones. Its results are converted to the types that PyTorch gives them, and it
    gives None for one that it does not compute.
    """

    def register(rule: Rule) -> Rule:
        for each in operators:
            for overload in overloads_of(each):
                RULES[overload] = rule
        return rule

    return register


def rule_for(target: Operator) -> Callable[..., Any] | None:
    """An operator of another library is registered by name, since it may not be loaded."""
    return RULES.get(target) or RULES.get(str(target))


def overloads_of(packet: Operator) -> list[Operator]:
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return [packet]
    overloads = [getattr(packet, name) for name in packet.overloads()]
    return [overload for overload in overloads if not overload._schema.is_mutable]


def name_of(node: Node) -> str:
    target = node.target
    return str(target if isinstance(target, torch._ops.OpOverload) else target.__name__)


def is_symbolic(node: Node) -> bool:
    """Whether it is arithmetic on sizes, whose example says all that there is to know."""
    if node.op != "call_function" or not isinstance(example_of(node), (*SYMBOLIC, int, float)):
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target.__name__.startswith("sym_"))
    return node.target is not operator.getitem and node.target not in RULES


def why_unsupported(node: Node) -> str | None:
    """What rules a node out before its rule is tried."""
    if not rule_for(node.target) and node.target != torch.ops.aten.copy_.default:
        return "kiln has no rule for it"
    tensors = tree_leaves([example_of(each) for each in (node, *node.all_input_nodes)])
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            continue
        if tensor.dtype not in STORED:
            return f"kiln has no type for {tensor.dtype}"
        if tensor.layout != torch.strided:
            return f"kiln has no layout {tensor.layout}"
        if tensor.dim() > MAX_RANK:
            return f"a tensor has more than {MAX_RANK} axes"
    return None


def constant_of(tensor: Any) -> kiln.Tensor:
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        held_type(tensor.dtype)
        return from_stored(kiln.constant(tensor.detach().cpu()), tensor.dtype)


class Host(Protocol):
    """What lies around the function that is being built."""

    builder: kiln.Builder
    replaces_eager: bool  # so it may not choose differently, even where PyTorch promises nothing

    def seed(self) -> kiln.Scalar:
        """Another seed for random numbers each time."""


@dataclass
class Site:
    """One use of an operator."""

    lowering: "Lowering"
    node: Node

    @property
    def builder(self) -> kiln.Builder:
        return self.lowering.host.builder

    @property
    def result(self) -> Example:
        """The example of the first result."""
        example = example_of(self.node)
        return example[0] if isinstance(example, list | tuple) else example

    @property
    def dtype(self) -> DType:
        return self.result.dtype

    @property
    def shape(self) -> list[kiln.Index]:
        return self.lowering.sizes.shape(self.result)

    def example(self, position: int) -> Example:
        """The example of an argument."""
        return map_arg(arguments_of(self.node)[position], example_of)


def arguments_of(node: Node) -> list[Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args)
    later = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(each.name, each.default_value) for each in later)]


@functools.cache
def _count_parameters(rule: Callable[..., Any]) -> int | None:
    takes_any = rule.__code__.co_flags & 0x04  # CO_VARARGS
    return None if takes_any else rule.__code__.co_argcount - 1


def _keeps_range(target: Operator) -> bool:
    """Whether its result fits an unsigned type if its operands do."""
    aten = torch.ops.aten
    others = (aten.clone, aten.bitwise_and, aten.bitwise_right_shift, aten.__rshift__)
    return getattr(target, "is_view", False) or getattr(target, "overloadpacket", None) in others


def _place_of(node: Node) -> tuple[str, int]:
    """The innermost line that led to a node, outside PyTorch if there is one."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(torch.__path__[0])]
    file, line = (own or frames or [("", 0)])[-1]
    return file, int(line)


class Lowering:
    """The values of a graph's nodes. `missing` gives the value of one that was not added."""

    def __init__(self, host: Host, sizes: Sizes, missing: Callable[[Node], Value]) -> None:
        self.host = host
        self.sizes = sizes
        self.is_nested = False
        self._missing = missing
        self.values: dict[Node, Value] = {}

    def value(self, node: Node) -> Value:
        if node not in self.values:
            example = example_of(node)
            if isinstance(example, (*SYMBOLIC, int, float)):
                return self.sizes.value(example)
            self.values[node] = self._missing(node)
        return self.values[node]

    def add(self, node: Node) -> Value:
        if node.target is operator.getitem:
            value = self.value(node.args[0])[node.args[1]]
            if value is None and node.users and example_of(node) is not None:
                raise UnsupportedError(f"kiln does not compute its result {node.args[1]}")
        else:
            with kiln.located(name_of(node), *_place_of(node)):
                value = self.conform(self._apply(node), example_of(node))
                if isinstance(value, kiln.Tensor) and not _keeps_range(node.target):
                    value = wrapped(value, example_of(node).dtype)
        self.values[node] = value
        return value

    def add_all(self, module: GraphModule) -> list[Value]:
        """Adds every node of a graph, and gives its results."""
        for node in module.graph.nodes:
            if node.op != "call_function" or is_symbolic(node):
                continue
            try:
                if node.target is not operator.getitem and (reason := why_unsupported(node)):
                    raise UnsupportedError(reason)
                self.add(node)
            except UnsupportedError as error:
                culprit = node.args[0] if node.target is operator.getitem else node
                raise UnsupportedError(f"{name_of(culprit)}: {error}") from None
        return list(tree_leaves(map_arg(module.graph.output_node().args[0], self.value)))

    def call(self, module: GraphModule, arguments: Sequence[Value]) -> list[Value]:
        """The results of a branch, or of the body of a loop."""
        inner = Lowering(self.host, self.sizes.nested(), lambda node: attribute_of(module, node))
        inner.is_nested = True
        parameters = module.graph.find_nodes(op="placeholder")
        for node, argument in zip(parameters, arguments, strict=True):
            inner.values[node] = inner.conform(argument, example_of(node))
        return inner.add_all(module)

    def _apply(self, node: Node) -> Value:
        example = example_of(node)
        if (
            isinstance(example, torch.Tensor)
            and any(isinstance(size, int) and size == 0 for size in example.shape)
            and not any(map(self.sizes.is_new, numbers_in(example)))
        ):
            return kiln.fill(self.sizes.shape(example), 0, held_type(example.dtype))
        rule = rule_for(node.target)
        assert rule
        arguments = arguments_of(node)[: _count_parameters(rule)]
        return rule(Site(self, node), *map_arg(arguments, self.value))

    def conform(self, value: Value, example: Example) -> Value:
        """Gives a value its example's type and shape. New symbols in that get their values."""
        if value is None or example is None:
            return None
        if isinstance(example, list | tuple):
            return [self.conform(*pair) for pair in zip(value, example, strict=True)]
        if not isinstance(example, torch.Tensor):
            return self._conform_number(value, example)
        value = convert(value, example.dtype)
        if not isinstance(value, kiln.Tensor):
            return kiln.fill(self.sizes.shape(example), value, value.type)
        if value.rank == example.dim():
            for size, found in zip(example.shape, value.shape, strict=True):
                if isinstance(size, torch.SymInt) and self.sizes.is_new(size):
                    self.sizes.define(size, found)
        shape = self.sizes.shape(example)
        if value.rank > len(shape):
            return kiln.reshape(value, shape)
        if value.rank == len(shape) and all(map(kiln.Index.same_as, value.shape, shape)):
            return value
        return kiln.broadcast_to(value, shape)

    def _conform_number(self, value: Value, example: Example) -> Value:
        if isinstance(value, kiln.Tensor):
            value = value[(0,) * value.rank]
            is_float = value.type.is_float
            value = kiln.cast(value, kiln.f64) if is_float else self.host.builder.size_from(value)
        if isinstance(example, torch.SymBool):  # PyTorch spells an unknown one as `symbol == 1`
            for symbol in expression_of(example).free_symbols:
                if self.sizes.is_new(symbol):
                    self.sizes.define(symbol, value)
            return self.sizes.value(example)
        if self.sizes.is_new(example):
            self.sizes.define(example, value)
        elif isinstance(value, kiln.Index):
            kiln.require(value == self.sizes.value(example), "the trace assumed these to be equal")
        return value


def attribute_of(module: GraphModule, node: Node) -> Value:
    """A graph's own constant or subgraph."""
    attribute = operator.attrgetter(node.target)(module)
    return constant_of(attribute) if isinstance(attribute, torch.Tensor) else attribute


def as_tensor(value: Value) -> kiln.Tensor:
    value = typed(value)
    return value if isinstance(value, kiln.Tensor) else kiln.fill([], value, value.type)
