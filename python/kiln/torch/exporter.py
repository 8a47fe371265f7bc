"""From a PyTorch module to a program that holds its weights."""

from collections.abc import Iterable, Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_flatten, tree_unflatten

import kiln
from kiln.torch.decompositions import decompositions
from kiln.torch.dtypes import STORED, UNSIGNED, Value, from_stored, held_type, to_stored
from kiln.torch.errors import UnsupportedError
from kiln.torch.guards import guarding_small_sizes
from kiln.torch.layout import example_of
from kiln.torch.lowering import Lowering, as_tensor, attribute_of, constant_of
from kiln.torch.sizes import Expression, Sizes, expression_of, limits_of, numbers_in
from kiln.torch.tracing import whole_operators

_MUTATIONS = (
    OutputKind.BUFFER_MUTATION,
    OutputKind.PARAMETER_MUTATION,
    OutputKind.USER_INPUT_MUTATION,
)


def export(
    module: Any,
    inputs: Sequence[Any],
    dynamic: Iterable[tuple[int, int]] = (),
    keywords: dict[str, Any] | None = None,
    name: str = "main",
) -> kiln.Program:
    """Traces `module(*inputs, **keywords)` for inference, as a function called `name`.

    The function takes the tensors among the arguments, in order. Each (tensor, axis) in `dynamic`
    takes any size that the trace holds for, and a call refuses the others. After those come the
    buffers that the module changes, and last a `seed` if it draws random numbers.

    It gives the tensors among the module's results, and then each changed input or buffer, which it
    updates in place.
    """
    if isinstance(inputs, torch.Tensor):
        raise TypeError("`inputs` is a sequence of arguments; write [x] for one tensor")
    leaves, structure = tree_flatten((tuple(inputs), keywords or {}))
    tensors = [k for k, leaf in enumerate(leaves) if torch.is_tensor(leaf)]
    shapes = torch.export.ShapesCollection()
    open_axes = _dynamic_axes([leaves[k] for k in tensors], dynamic)
    for k, axes in zip(tensors, open_axes, strict=True):
        # PyTorch would take a size of 1 as static, and a tensor passed twice for one input.
        sizes = [max(n, 2) if axis in axes else n for axis, n in enumerate(leaves[k].shape)]
        leaves[k] = leaves[k].new_zeros(sizes)
        shapes[leaves[k]] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    arguments = tree_unflatten(leaves, structure)
    with torch.no_grad(), guarding_small_sizes() as places, whole_operators():
        traced = torch.export.export(
            module, *arguments, dynamic_shapes=shapes.dynamic_shapes(module, *arguments)
        ).run_decompositions(decompositions())
    _check_dynamic(traced, open_axes, places)
    return _Exporter(traced, name, places).finish()


def _check_dynamic(
    traced: Any, open_axes: list[set[int]], places: dict[Expression, tuple[str, int]]
) -> None:
    """Raises if the trace has fixed one of those axes, with the line that did."""
    inputs = [example_of(node) for node in _tensor_inputs(traced, InputKind.USER_INPUT)]
    for position, axes in enumerate(open_axes):
        for axis in axes:
            size = expression_of(inputs[position].shape[axis])
            if size.is_Integer:
                fixing = (
                    at for guard, at in places.items() if guard.is_Equality and guard.rhs == size
                )
                file, line = next(fixing, ("", 0))
                problem = f"axis {axis} of input {position} is not dynamic: it must be {size}"
                raise ValueError(f"{file}:{line}: {problem}" if line else problem)


def _tensor_inputs(traced: Any, *kinds: Any) -> list[Node]:
    names = {spec.arg.name for spec in traced.graph_signature.input_specs if spec.kind in kinds}
    nodes = traced.graph.find_nodes(op="placeholder")
    return [node for node in nodes if node.name in names and torch.is_tensor(example_of(node))]


def _dynamic_axes(tensors: list[Any], dynamic: Iterable[tuple[int, int]]) -> list[set[int]]:
    axes: list[set[int]] = [set() for _ in tensors]
    for position, axis in dynamic:
        if not 0 <= position < len(tensors):
            raise ValueError(f"`dynamic` names input {position}, but there are {len(tensors)}")
        rank = tensors[position].dim()
        if not -rank <= axis < rank:
            raise ValueError(f"`dynamic` names axis {axis} of input {position}, which has {rank}")
        axes[position].add(axis % rank)
    return axes


class _Exporter:
    replaces_eager = False

    def __init__(self, traced: Any, name: str, places: dict[Expression, tuple[str, int]]) -> None:
        self.builder = kiln.Builder(name)
        self._traced, self._places = traced, places
        self._sizes = Sizes(self.builder, lambda symbol: None)
        self._lowering = Lowering(self, self._sizes, self._constant)
        self._specs = {spec.arg.name: spec for spec in traced.graph_signature.input_specs}
        self._constants: dict[Any, Value] = {}  # by memory, so that tied weights are held once
        self._inputs: dict[str, kiln.Tensor] = {}
        self._names: dict[Expression, Expression] = {}  # of symbols, for messages
        self._first_seed: kiln.Scalar | None = None
        self._seeds = 0

    def seed(self) -> kiln.Scalar:
        if self._first_seed is None:
            self._first_seed = self.builder.scalar_input(
                "seed_" if "seed" in self._inputs else "seed", kiln.i64
            )
        self._seeds += 1
        return self._first_seed * 0x9E3779B97F4A7C15 + self._seeds

    def finish(self) -> kiln.Program:
        outputs = self._traced.graph_signature.output_specs
        self._add_inputs({spec.target for spec in outputs if spec.kind in _MUTATIONS})
        values = self._lowering.add_all(self._traced.graph_module)
        nodes = self._traced.graph.output_node().args[0]
        updates = []
        for spec, node, value in zip(outputs, nodes, values, strict=True):
            dtype = getattr(example_of(node), "dtype", None) if isinstance(node, Node) else None
            if spec.kind in _MUTATIONS:
                updates.append((self._inputs[spec.target], value))
            elif spec.kind == OutputKind.USER_OUTPUT and value is not None:
                stored = to_stored(value, dtype) if dtype else as_tensor(value)
                self.builder.output(stored, unsigned=dtype in UNSIGNED)
        for target, value in updates:
            new = kiln.broadcast_to(kiln.cast(value, target.type), target.shape)
            self.builder.output_in_place(target, new)
        return self.builder.finish()

    def _add_inputs(self, changed: set[str]) -> None:
        named = [(x, x.name) for x in _tensor_inputs(self._traced, InputKind.USER_INPUT)]
        nodes = _tensor_inputs(self._traced, *InputKind)
        named += [(x, target) for x in nodes if (target := self._specs[x.name].target) in changed]
        numbers = [size for node, _ in named for size in numbers_in(example_of(node))]
        for node, name in named:
            for axis, size in enumerate(example_of(node).shape):
                if isinstance(size, torch.SymInt) and self._sizes.is_new(size):
                    least, most = limits_of(expression_of(size), size.node.shape_env)
                    self._sizes.define(size, self.builder.dim(f"{name}.{axis}", least or 0, most))
                    self._names[expression_of(size)] = sympy.Symbol(f"{name}.{axis}")
        derived = self._solve(named)
        for node, name in named:
            example = example_of(node)
            held_type(example.dtype)
            shape = [
                derived.get((node, axis), size)
                for axis, size in enumerate(self._sizes.shape(example))
            ]
            add = self.builder.unsigned_input if example.dtype in UNSIGNED else self.builder.input
            self._inputs[name] = add(name, STORED[example.dtype], shape)
            value = from_stored(self._inputs[name], example.dtype)
            self._lowering.values[node] = self._lowering.conform(value, example)
        if numbers:
            self._check_assumptions(numbers[0].node.shape_env)

    def _solve(self, named: list[tuple[Node, str]]) -> dict[tuple[Node, int], kiln.Index]:
        """Gives a dimension of its own to each size such as 2*s + 1 that alone sets a symbol."""
        derived = {}
        for node, name in named:
            for axis, size in enumerate(example_of(node).shape):
                formula = expression_of(size)
                for symbol in filter(self._sizes.is_new, formula.free_symbols):
                    rest, step = formula.subs(symbol, 0), formula.coeff(symbol)
                    if not (
                        rest.is_Integer and step.is_Integer and formula == step * symbol + rest
                    ):
                        raise UnsupportedError(f"axis {axis} of '{name}' has the size {formula}")
                    derived[node, axis] = self.builder.dim(f"{name}.{axis}")
                    self._sizes.define(symbol, (derived[node, axis] - int(rest)) // int(step))
        return derived

    def _check_assumptions(self, shape_env: Any) -> None:
        for guard in shape_env.guards:
            condition = shape_env.replace(guard.expr)
            if not free_unbacked_symbols(condition):
                with kiln.located("export", *self._places.get(guard.expr, ("", 0))):
                    spelled = condition.xreplace(self._names)
                    self._sizes.check(condition, f"the trace assumed that {spelled}")

    def _constant(self, node: Node) -> Value:
        if node.op == "get_attr":
            return attribute_of(self._traced.graph_module, node)
        target = self._specs[node.name].target
        tensor = self._traced.state_dict.get(target, self._traced.constants.get(target))
        if not torch.is_tensor(tensor):
            raise UnsupportedError(f"the input '{node.name}' is no tensor")
        key = (tensor.const_data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
        if key not in self._constants:
            self._constants[key] = constant_of(tensor)
        return self._constants[key]
