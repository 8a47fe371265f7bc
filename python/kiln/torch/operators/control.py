"""Branches, loops and assertions."""

from collections.abc import Sequence

import torch
from torch.fx import GraphModule

import kiln
from kiln import Index, Tensor
from kiln.torch.dtypes import Value, convert
from kiln.torch.lowering import Site, as_tensor, lowers
from kiln.torch.operators.axes import aten, entry_of
from kiln.torch.sizes import expression_of

higher_order = torch.ops.higher_order


def _call(at: Site, body: GraphModule, *groups: Sequence[Value]) -> list[Tensor]:
    """A number that a body gives travels as a tensor."""
    results = at.lowering.call(body, [value for group in groups for value in group])
    return [as_tensor(result) for result in results]


@lowers(higher_order.cond)
def _branch(
    at: Site, test: Value, then: GraphModule, otherwise: GraphModule, operands: list[Value]
) -> list[Tensor]:
    return kiln.if_else(
        as_tensor(convert(test, torch.bool)),
        lambda: _call(at, then, operands),
        lambda: _call(at, otherwise, operands),
    )


@lowers(higher_order.while_loop)
def _while(
    at: Site, test: GraphModule, body: GraphModule, first: list[Value], extra: list[Value]
) -> list[Tensor]:
    return kiln.while_loop(
        [as_tensor(value) for value in first],
        lambda state: _call(at, test, state, extra)[0],
        lambda state: _call(at, body, state, extra),
    )


@lowers(higher_order.scan)
def _scan(
    at: Site, body: GraphModule, first: list[Tensor], rows: list[Tensor], extra: list[Value]
) -> list[Tensor]:
    return kiln.for_loop(
        rows[0].size(0),
        first,
        lambda k, state: _call(at, body, state, [entry_of(x, k) for x in rows], extra),
    )


lowers(higher_order.map_impl)(lambda at, body, rows, extra: _scan(at, body, [], rows, extra))


@lowers(aten._assert_scalar)
def _assert_scalar(at: Site) -> None:
    at.lowering.sizes.check(expression_of(at.example(0)), at.example(1))


@lowers(aten._assert_async)
def _assert_tensor(at: Site, x: Tensor, message: str = "an assertion failed") -> None:
    at.builder.assert_that(convert(x, torch.bool), message)


@lowers(aten.sym_constrain_range, aten.sym_constrain_range_for_size)
def _constrain(at: Site, size: Value, least: int | None, most: int | None) -> None:
    if least is not None:
        kiln.require(size >= Index(least), f"a size must be at least {least}")
    if most is not None:
        kiln.require(size <= Index(most), f"a size must be at most {most}")


# Tracing has checked it, and a call checks its inputs.
lowers(aten._assert_tensor_metadata)(lambda at: None)
