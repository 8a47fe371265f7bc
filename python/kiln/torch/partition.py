"""Rewrites a graph of ATen operators into calls of kiln's kernels, and what is left to PyTorch.

Nodes are taken in order, and join the open segment if they can. One that cannot ends the segment
only if it needs one of its results; otherwise it runs first. Views and arithmetic on sizes belong
to neither side: each side that needs one makes it again, so a result that is a view is a
true one.
"""

import logging
import operator
from collections.abc import Collection
from typing import Any

import torch
from torch._prims.rng_prims import run_with_rng_state
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

import kiln
from kiln.torch.errors import UnsupportedError
from kiln.torch.layout import example_of, memory_order
from kiln.torch.lowering import is_symbolic, name_of, why_unsupported
from kiln.torch.operators.axes import aten
from kiln.torch.operators.creation import EMPTY
from kiln.torch.operators.ordering import shows_order_of_ties
from kiln.torch.operators.shapes import base_of, is_view, readers_of
from kiln.torch.segment import SEED, Segment
from kiln.torch.sizes import (
    SYMBOLIC,
    Expression,
    Formula,
    expression_of,
    measures_of,
    numbers_in,
    symbols_in,
)

FALLBACKS: dict[str, str] = {}

_LONGEST_CHAIN = 40  # of views that are made on demand, which recurses

_log = logging.getLogger("kiln.torch")


def _tensors_in(*nodes: Node) -> list[Any]:
    return [x for x in tree_leaves([example_of(node) for node in nodes]) if torch.is_tensor(x)]


def _devices_of(node: Node) -> set[Any]:
    """A CPU's tensor of rank 0 may be an operand anywhere."""
    operands = [x for x in _tensors_in(*node.all_input_nodes) if x.dim() > 0 or not x.is_cpu]
    return {x.device for x in [*_tensors_in(node)[:1], *operands]}


def _is_random(node: Node) -> bool:
    tags = getattr(node.target, "tags", ())
    return torch.Tag.nondeterministic_seeded in tags and "attention" not in name_of(node)


def _shows_memory(node: Node) -> bool:
    """Whether a later operator could tell where the node's elements lie."""
    return any("as_strided" in str(user.target) for user in readers_of(node))


class Partition:
    def __init__(
        self,
        module: GraphModule,
        steady: Collection[Node],
        may_fall_back: bool,
        options: dict[str, Any],
    ) -> None:
        self.module = module
        self._steady, self._may_fall_back, self._options = steady, may_fall_back, options
        self._graph = Graph()
        self._copies: dict[Any, Any] = {}  # in the new graph, by node or by symbol
        self._repeated: set[Node] = set()
        self._sources: dict[Expression, tuple[Node, tuple[Any, ...]]] = {}  # see measures_of
        self._segment: Segment | None = None

        nodes = list(module.graph.nodes)
        # PyTorch gives no example for a random tensor that a checkpoint draws again.
        for node in module.graph.find_nodes(op="call_function", target=run_with_rng_state):
            _, draw, *arguments = map_arg(node.args, example_of)
            with example_of(node.args[0]).fake_mode:
                node.meta["val"] = draw(*arguments, **map_arg(node.kwargs, example_of))
        numbers = (number for node in nodes for number in numbers_in(example_of(node)))
        self.shape_env = next((number.node.shape_env for number in numbers), None)
        self._last_uses = {
            symbol: user
            for user in nodes
            for symbol in symbols_in([example_of(each) for each in (user, *user.all_input_nodes)])
        }

    def rewrite(self) -> GraphModule:
        for node in self.module.graph.nodes:
            if node.op in ("placeholder", "output"):
                self._close(node)
                self._copy(node)
            elif node.op == "call_function":
                self._place(node)
            self._note_symbols(node)
        return GraphModule(self.module, self._graph)

    def is_repeated(self, node: Node) -> bool:
        return node in self._repeated

    def knows(self, symbol: Expression) -> bool:
        return symbol in self._sources and not self._is_pending(self._sources[symbol][0])

    def _place(self, node: Node) -> None:
        if is_symbolic(node):
            return
        if node.target is operator.getitem:
            if node.args[0] in self._repeated:
                self._repeated.add(node)
            return
        reason = self._why_not(node)
        is_free = is_view(node) or node.target in EMPTY
        if is_free and not reason and symbols_in(example_of(node)) <= self._sources.keys():
            self._repeated.add(node)
            return
        if not (reason := reason or self._add_to_segment(node)):
            return
        is_mutating = (
            isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable
        )
        if is_mutating or any(map(self._is_pending, node.all_input_nodes)):
            self._close(node)
        # Making a view, or moving a tensor as it is, computes nothing.
        if not (is_free or node.target == aten.copy_.default or len(_devices_of(node)) > 1):
            self._report(name_of(node), reason)
        self._copy(node)

    def _why_not(self, node: Node) -> str | None:
        devices = _devices_of(node)
        if len(devices) > 1 or any(device.type not in ("cpu", "cuda") for device in devices):
            return f"its tensors are on {' and '.join(sorted(map(str, devices)))}"
        if _is_random(node) and self._may_fall_back:
            return "PyTorch's generator gives the numbers that eager mode would"
        if shows_order_of_ties(node) and self._may_fall_back:
            return "ties are common in this type, and only PyTorch's algorithm gives their order"
        if is_view(node) and self._repeats_behind(node) >= _LONGEST_CHAIN:
            return "it ends a long chain of views"
        if node.target == aten.as_strided.default:
            base = base_of(node)
            if not self._is_pending(base) or memory_order(example_of(base)) is None:
                return "it is a view of memory that PyTorch holds"
        is_new = not is_view(node) and node.target != aten.copy_.default
        if is_new and _shows_memory(node) and None in map(memory_order, _tensors_in(node)):
            return "its result has gaps, which a later operator can see"
        return why_unsupported(node)

    def _repeats_behind(self, view: Node) -> int:
        count = 0
        while view.args and isinstance(view.args[0], Node) and view.args[0] in self._repeated:
            view, count = view.args[0], count + 1
        return count

    def _add_to_segment(self, node: Node) -> str | None:
        """Gives the reason if that fails."""
        device = next(iter(_devices_of(node)), None)
        if self._segment and device not in (None, self._segment.device):
            self._close(node)
        self._segment = self._segment or Segment(self, device or torch.device("cpu"))
        try:
            self._segment.add(node)
        except (UnsupportedError, kiln.Error) as error:
            self._restart(self._segment)
            return str(error)
        return None

    def _restart(self, spoiled: Segment) -> None:
        segment = Segment(self, spoiled.device)
        for node in spoiled.nodes:
            if node.target is not operator.getitem:
                segment.add(node)
        self._segment = segment if segment.nodes else None

    def _report(self, name: str, reason: str) -> None:
        if not self._may_fall_back:
            raise UnsupportedError(f"{name} would be left to PyTorch: {reason}")
        if name not in FALLBACKS:
            _log.info("%s is left to PyTorch: %s", name, reason)
        FALLBACKS[name] = reason

    def _note_symbols(self, node: Node) -> None:
        example = example_of(node)
        if is_symbolic(node):
            return
        for measure, number in measures_of(example):
            if not isinstance(number, SYMBOLIC):
                continue
            expression = expression_of(number)
            if expression.is_Symbol or isinstance(number, torch.SymBool):
                for symbol in expression.free_symbols:
                    self._sources.setdefault(symbol, (node, measure))

    def _is_pending(self, node: Node) -> bool:
        """Whether the node has no value until the open segment has run."""
        if self._segment is None:
            return False
        if node in self._segment.nodes:
            return True
        if is_symbolic(node):
            return not all(map(self.knows, symbols_in(example_of(node))))
        return node in self._repeated and any(map(self._is_pending, node.all_input_nodes))

    def _close(self, following: Node) -> None:
        segment, self._segment = self._segment, None
        if segment is None:
            return
        sources = {
            source
            for symbol, (source, _) in self._sources.items()
            if self._last_uses[symbol] >= following
        }

        def is_needed(node: Node) -> bool:
            readers = list(readers_of(node, self._is_remade))
            return not sources.isdisjoint([node, *filter(self._is_remade, readers)]) or any(
                not (user in segment.nodes or is_symbolic(user) or self._is_remade(user))
                for user in readers
            )

        outputs = [
            node
            for node in segment.nodes
            if not isinstance(example_of(node), list | tuple | None)
            and not self._is_remade(node)
            and node.target != aten.copy_.default
            and is_needed(node)
        ]
        kernels = segment.finish(outputs, self._steady, self._options)
        call = self._graph.call_function(kernels, tuple(map(self._argument, segment.arguments)))
        for position, node in enumerate(outputs):
            result = self._graph.call_function(operator.getitem, (call, position))
            is_number = not torch.is_tensor(example_of(node))
            self._copies[node] = self._graph.call_method("item", (result,)) if is_number else result
        for node in segment.nodes:
            if node.target == aten.copy_.default:
                self._copies[node] = self._copy(node.args[0])
            elif self._is_remade(node):
                self._repeated.add(node)

    def _is_remade(self, node: Node) -> bool:
        """Whether it is a view that PyTorch has not made already."""
        return node.op == "call_function" and is_view(node) and node not in self._copies

    def _argument(self, source: Any) -> Any:
        if source is SEED:
            return self._graph.call_function(aten.randint.default, (2**62, []), {"device": "cpu"})
        return self._copy(source) if isinstance(source, Node) else self._number(source)

    def _number(self, symbol: Expression) -> Any:
        if symbol not in self._copies:
            node, measure = self._sources[symbol]
            self._copies[symbol] = self._copy(node)
            if measure:
                arguments = (self._copies[symbol], *measure[1:])
                self._copies[symbol] = self._graph.call_method(measure[0], arguments)
        return self._copies[symbol]

    def _copy(self, node: Node) -> Any:
        """The node's counterpart in the new graph, which is made if there is none."""
        if node in self._copies:
            return self._copies[node]
        if is_symbolic(node):
            formula = Formula(expression_of(example_of(node)))
            numbers = tuple(map(self._number, formula.symbols))
            self._copies[node] = self._graph.call_function(formula, numbers)
        else:
            self._copies[node] = self._graph.node_copy(node, self._copy)
        return self._copies[node]
