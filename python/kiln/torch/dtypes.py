"""PyTorch's element types, and how a program holds and converts them.

kiln's arithmetic is signed. So inside a program an unsigned integer is held in the next wider
type, where comparing, dividing and sorting it need no case of their own.
"""

from typing import Any

import torch

import kiln
from kiln.torch.errors import UnsupportedError

Value = Any  # a tensor, a scalar, a size or a plain number
DType = Any  # a torch.dtype

STORED = {
    torch.bool: kiln.i1,
    torch.int8: kiln.i8,
    torch.int16: kiln.i16,
    torch.int32: kiln.i32,
    torch.int64: kiln.i64,
    torch.uint8: kiln.i8,
    torch.uint16: kiln.i16,
    torch.uint32: kiln.i32,
    torch.float16: kiln.f16,
    torch.bfloat16: kiln.bf16,
    torch.float32: kiln.f32,
    torch.float64: kiln.f64,
    torch.float8_e4m3fn: kiln.f8E4M3FN,
    torch.float8_e4m3fnuz: kiln.f8E4M3FNUZ,
    torch.float8_e5m2: kiln.f8E5M2,
    torch.float8_e5m2fnuz: kiln.f8E5M2FNUZ,
}
UNSIGNED = {torch.uint8: kiln.i16, torch.uint16: kiln.i32, torch.uint32: kiln.i64}


def held_type(dtype: DType) -> kiln.DType:
    if dtype not in STORED:
        raise UnsupportedError(f"kiln has no type for {dtype}")
    return UNSIGNED.get(dtype, STORED[dtype])


def from_stored(x: kiln.Tensor, dtype: DType) -> kiln.Tensor:
    return kiln.cast_unsigned(x, UNSIGNED[dtype]) if dtype in UNSIGNED else x


def to_stored(x: kiln.Tensor, dtype: DType) -> kiln.Tensor:
    return kiln.cast(x, STORED[dtype])


def is_number(value: Value) -> bool:
    return isinstance(value, bool | int | float)


def typed(value: Value) -> Value:
    """Gives a plain number the type that Python computes it in."""
    if isinstance(value, complex):
        raise UnsupportedError("kiln has no complex numbers")
    if isinstance(value, bool):
        return kiln.cast(value, kiln.i1)
    if isinstance(value, int):
        return kiln.cast((value + 2**63) % 2**64 - 2**63, kiln.i64)
    return kiln.cast(value, kiln.f64) if isinstance(value, float) else value


def convert(value: Value, dtype: DType) -> Value:
    """Converts as `Tensor.to` does, which reaches a narrow type by way of 32 bits."""
    value, target = typed(value), held_type(dtype)
    if value.type == target and isinstance(value, kiln.Tensor) and value.rank > 0:
        return value
    if value.type != target and target.size < 4 and target != kiln.i1:
        if target.is_float:
            value = kiln.cast(value, kiln.f32)
        elif value.type.is_float:
            value = kiln.cast(value, kiln.i32)
    return wrapped(kiln.cast(value, target), dtype)


def wrapped(value: Value, dtype: DType) -> Value:
    """An unsigned result that may have left its range."""
    return value & torch.iinfo(dtype).max if dtype in UNSIGNED else value


def wide_type(narrow: kiln.DType) -> kiln.DType:
    """The type that arithmetic is done in."""
    if narrow == kiln.i1:
        return kiln.i8
    return kiln.f32 if narrow.is_float and narrow.size < 4 else narrow


def widen(value: Value) -> Value:
    return kiln.cast(value, wide_type(value.type))


def as_operand(value: Value, dtype: DType) -> Value:
    """An operand of arithmetic whose result is a `dtype`. A number is not narrowed on the way."""
    if dtype.is_floating_point and not (isinstance(value, kiln.Tensor) and value.rank > 0):
        return kiln.cast(typed(value), wide_type(held_type(dtype)))
    return widen(convert(value, dtype))


def lowest(of: kiln.DType) -> Value:
    return float("-inf") if of.is_float else -(1 << (8 * of.size - 1))
