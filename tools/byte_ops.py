"""Keeps bytes from torch-mlir's arithmetic. It sums and compares an unsigned byte as if it were
signed, and crashes on several operators that take a byte and a number."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx.node import map_aggregate, map_arg

aten = torch.ops.aten
CONVERT = torch.ops.prims.convert_element_type.default

# torch-mlir gets these right from bytes to bytes, and wider ones would be slower.
BITWISE = {
    *(aten.bitwise_and, aten.bitwise_or, aten.bitwise_xor, aten.bitwise_not, aten.__and__),
    *(aten.bitwise_left_shift, aten.bitwise_right_shift, aten.__lshift__, aten.__rshift__),
}
# These too, unless an operand is a number.
SIGNLESS = {
    *(aten.add, aten.sub, aten.mul, aten.constant_pad_nd, aten.roll),
    *(aten.cat, aten.clone, aten.embedding, aten.flip, aten.gather, aten.index, aten.index_select),
}

# PyTorch first converts their number to the tensor's type, even if it does not fit.
WRAPPING = {aten.eq, aten.ne, aten.lt, aten.le, aten.gt, aten.ge}
WRAPPING |= {aten.remainder, aten.fmod, aten.floor_divide}


def is_byte(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.uint8, torch.int8)


def widened(value: Any) -> Any:
    return value.to(torch.int16) if is_byte(value) else value


def is_unsafe(node: Any) -> bool:
    op, given = node.target, [each.meta.get("val") for each in node.all_input_nodes]
    if not isinstance(op, torch._ops.OpOverload) or op.is_view or op == CONVERT:
        return False
    if not isinstance(node.meta.get("val"), (torch.Tensor, tuple, list)):
        return False  # such as a size, or an assertion about the type
    if not any(map(is_byte, given)) or (op.overloadpacket in BITWISE and is_byte(node.meta["val"])):
        return False
    is_pointwise = torch.Tag.pointwise in op.tags or op.overloadpacket == aten.floor_divide
    if is_pointwise and any(isinstance(each, (int, float)) for each in node.args):
        return True
    is_unsigned = any(is_byte(each) and not each.dtype.is_signed for each in given)
    return is_unsigned and not (op.overloadpacket in SIGNLESS and is_byte(node.meta["val"]))


def widen_bytes(graph: Any) -> None:
    """Computes in int16 whatever torch-mlir may get wrong, and narrows the results again."""

    def as_wide(given: Any) -> Any:
        if not is_byte(given.meta.get("val")):
            return given
        wide = graph.call_function(CONVERT, (given, torch.int16))
        wide.meta["val"] = widened(given.meta["val"])
        return wide

    def narrow(result: Any) -> None:
        with graph.inserting_before(result):
            wide = graph.node_copy(result)
        wide.meta = {"val": widened(result.meta["val"])}
        result.target, result.args, result.kwargs = CONVERT, (wide, result.meta["val"].dtype), {}

    for node in [node for node in graph.nodes if is_unsafe(node)]:
        if node.target.overloadpacket in WRAPPING and isinstance(node.args[1], int):
            lowest = torch.iinfo(node.args[0].meta["val"].dtype).min
            node.update_arg(1, (node.args[1] - lowest) % 256 + lowest)
        with graph.inserting_before(node):
            node.args, node.kwargs = map_arg((node.args, node.kwargs), as_wide)
        if node.kwargs.get("dtype"):
            continue
        if is_byte(node.meta.get("val")):
            narrow(node)
        elif isinstance(node.meta.get("val"), (tuple, list)):
            node.meta = {"val": map_aggregate(node.meta["val"], widened)}
            for item in list(node.users):
                if item.target is operator.getitem and is_byte(item.meta["val"]):
                    narrow(item)
