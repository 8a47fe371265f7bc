# Written by python/write_stubs.py, from the extension. Do not edit.
# mypy: disable-error-code="misc, overload-overlap, override"
"""A tensor compiler. docs/python.md is the manual."""

from collections.abc import Callable, Mapping, Sequence
import enum
import os
from typing import Any, overload

import kiln
from kiln import ops as ops


class Error(RuntimeError):
    """
    Any failure in kiln. `kind` is 'program', 'argument', 'assertion', 'resource' or 'internal'.
    """

    kind: str = 'program'

class DType(enum.Enum):
    """The type of an element. Integers have no sign of their own."""

    def __str__(self) -> str: ...

    def __repr__(self) -> str: ...

    i1 = 0

    i8 = 1

    i16 = 2

    i32 = 3

    i64 = 4

    f16 = 5

    bf16 = 6

    f32 = 7

    f64 = 8

    f8E4M3FN = 9

    f8E4M3FNUZ = 10

    f8E5M2 = 11

    f8E5M2FNUZ = 12

    @property
    def is_float(self) -> bool:
        """Whether it is a floating-point type."""

    @property
    def size(self) -> int:
        """The bytes that an element takes."""

i1: DType = DType.i1

i8: DType = DType.i8

i16: DType = DType.i16

i32: DType = DType.i32

i64: DType = DType.i64

f16: DType = DType.f16

bf16: DType = DType.bf16

f32: DType = DType.f32

f64: DType = DType.f64

f8E4M3FN: DType = DType.f8E4M3FN

f8E4M3FNUZ: DType = DType.f8E4M3FNUZ

f8E5M2: DType = DType.f8E5M2

f8E5M2FNUZ: DType = DType.f8E5M2FNUZ

class located:
    """
    In a `with`, makes all that this thread builds, lambdas included, count as one call of `name` at that place. The innermost counts.
    """

    def __init__(self, name: str, file: str, line: int) -> None: ...

    def __enter__(self) -> None: ...

    def __exit__(self, *args: object) -> None: ...

class Index:
    """
    A size, a loop index, or arithmetic on those. It is also an i64 scalar.
    """

    def __init__(self, value: kiln.Size) -> None: ...

    @overload
    def __add__(self, other: Index | int, /) -> Index: ...

    @overload
    def __add__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __add__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __radd__(self, other: Index | int, /) -> Index: ...

    @overload
    def __radd__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __radd__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __sub__(self, other: Index | int, /) -> Index: ...

    @overload
    def __sub__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __sub__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rsub__(self, other: Index | int, /) -> Index: ...

    @overload
    def __rsub__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rsub__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __mul__(self, other: Index | int, /) -> Index: ...

    @overload
    def __mul__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __mul__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rmul__(self, other: Index | int, /) -> Index: ...

    @overload
    def __rmul__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rmul__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __floordiv__(self, other: Index | int, /) -> Index: ...

    @overload
    def __floordiv__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __floordiv__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rfloordiv__(self, other: Index | int, /) -> Index: ...

    @overload
    def __rfloordiv__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rfloordiv__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __mod__(self, other: Index | int, /) -> Index: ...

    @overload
    def __mod__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __mod__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rmod__(self, other: Index | int, /) -> Index: ...

    @overload
    def __rmod__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rmod__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __truediv__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __truediv__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rtruediv__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rtruediv__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __pow__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __pow__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rpow__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rpow__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __and__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __and__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rand__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rand__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __or__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __or__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __ror__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __ror__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __xor__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __xor__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rxor__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rxor__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __lshift__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __lshift__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rlshift__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rlshift__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rshift__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rshift__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rrshift__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rrshift__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __eq__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __eq__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __ne__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __ne__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __lt__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __lt__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __le__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __le__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __gt__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __gt__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __ge__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __ge__(self, other: Tensor, /) -> Tensor: ...

    def __neg__(self) -> Index: ...

    def __invert__(self) -> Scalar: ...

    def __abs__(self) -> Scalar: ...

    def __hash__(self) -> int: ...

    def __bool__(self) -> bool: ...

    @property
    def type(self) -> DType:
        """The type of its elements."""

    __array_ufunc__: None = None

    def as_constant(self) -> int | None:
        """Its value, if that is static."""

    def same_as(self, other: kiln.Size) -> bool:
        """Whether the two sizes are the same formula."""

    def __repr__(self) -> str: ...

class Scalar:
    """One element."""

    @overload
    def __add__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __add__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __radd__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __radd__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __sub__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __sub__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rsub__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rsub__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __mul__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __mul__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rmul__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rmul__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __floordiv__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __floordiv__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rfloordiv__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rfloordiv__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __mod__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __mod__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rmod__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rmod__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __truediv__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __truediv__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rtruediv__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rtruediv__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __pow__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __pow__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rpow__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rpow__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __and__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __and__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rand__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rand__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __or__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __or__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __ror__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __ror__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __xor__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __xor__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rxor__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rxor__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __lshift__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __lshift__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rlshift__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rlshift__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rshift__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rshift__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __rrshift__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __rrshift__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __eq__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __eq__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __ne__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __ne__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __lt__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __lt__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __le__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __le__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __gt__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __gt__(self, other: Tensor, /) -> Tensor: ...

    @overload
    def __ge__(self, other: Scalar | Index | float, /) -> Scalar: ...

    @overload
    def __ge__(self, other: Tensor, /) -> Tensor: ...

    def __neg__(self) -> Scalar: ...

    def __invert__(self) -> Scalar: ...

    def __abs__(self) -> Scalar: ...

    def __hash__(self) -> int: ...

    def __bool__(self) -> bool: ...

    @property
    def type(self) -> DType:
        """The type of its elements."""

    __array_ufunc__: None = None

    def __repr__(self) -> str: ...

class Tensor:
    """A tensor of the function that is being built."""

    def __add__(self, other: kiln.Operand, /) -> Tensor: ...

    def __radd__(self, other: kiln.Operand, /) -> Tensor: ...

    def __sub__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rsub__(self, other: kiln.Operand, /) -> Tensor: ...

    def __mul__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rmul__(self, other: kiln.Operand, /) -> Tensor: ...

    def __floordiv__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rfloordiv__(self, other: kiln.Operand, /) -> Tensor: ...

    def __mod__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rmod__(self, other: kiln.Operand, /) -> Tensor: ...

    def __truediv__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rtruediv__(self, other: kiln.Operand, /) -> Tensor: ...

    def __pow__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rpow__(self, other: kiln.Operand, /) -> Tensor: ...

    def __and__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rand__(self, other: kiln.Operand, /) -> Tensor: ...

    def __or__(self, other: kiln.Operand, /) -> Tensor: ...

    def __ror__(self, other: kiln.Operand, /) -> Tensor: ...

    def __xor__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rxor__(self, other: kiln.Operand, /) -> Tensor: ...

    def __lshift__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rlshift__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rshift__(self, other: kiln.Operand, /) -> Tensor: ...

    def __rrshift__(self, other: kiln.Operand, /) -> Tensor: ...

    def __eq__(self, other: kiln.Operand, /) -> Tensor: ...

    def __ne__(self, other: kiln.Operand, /) -> Tensor: ...

    def __lt__(self, other: kiln.Operand, /) -> Tensor: ...

    def __le__(self, other: kiln.Operand, /) -> Tensor: ...

    def __gt__(self, other: kiln.Operand, /) -> Tensor: ...

    def __ge__(self, other: kiln.Operand, /) -> Tensor: ...

    def __neg__(self) -> Tensor: ...

    def __invert__(self) -> Tensor: ...

    def __abs__(self) -> Tensor: ...

    def __hash__(self) -> int: ...

    def __bool__(self) -> bool: ...

    @property
    def type(self) -> DType:
        """The type of its elements."""

    __array_ufunc__: None = None

    @property
    def rank(self) -> int:
        """The number of its axes."""

    @property
    def shape(self) -> tuple[Index, ...]:
        """The size of each axis."""

    def size(self, axis: int) -> Index:
        """The size of an axis. -1 is the last."""

    def __getitem__(self, arg: Scalar | kiln.Size | Sequence[Scalar | kiln.Size], /) -> Scalar:
        """One element."""

    def at_or(self, subscripts: Sequence[kiln.Operand], fill: kiln.Operand) -> Scalar:
        """The element, or `fill` if a subscript is out of range."""

    __iter__: None = None

    def __repr__(self) -> str: ...

@overload
def abs(x: Scalar | Index | float) -> Scalar: ...

@overload
def abs(x: Tensor) -> Tensor: ...

@overload
def abs(x: kiln.Operand) -> Tensor | Scalar:
    """C's `abs`, of each element."""

@overload
def floor(x: Scalar | Index | float) -> Scalar: ...

@overload
def floor(x: Tensor) -> Tensor: ...

@overload
def floor(x: kiln.Operand) -> Tensor | Scalar:
    """C's `floor`, of each element."""

@overload
def ceil(x: Scalar | Index | float) -> Scalar: ...

@overload
def ceil(x: Tensor) -> Tensor: ...

@overload
def ceil(x: kiln.Operand) -> Tensor | Scalar:
    """C's `ceil`, of each element."""

@overload
def trunc(x: Scalar | Index | float) -> Scalar: ...

@overload
def trunc(x: Tensor) -> Tensor: ...

@overload
def trunc(x: kiln.Operand) -> Tensor | Scalar:
    """C's `trunc`, of each element."""

@overload
def round(x: Scalar | Index | float) -> Scalar: ...

@overload
def round(x: Tensor) -> Tensor: ...

@overload
def round(x: kiln.Operand) -> Tensor | Scalar:
    """C's `round`, of each element."""

@overload
def roundeven(x: Scalar | Index | float) -> Scalar: ...

@overload
def roundeven(x: Tensor) -> Tensor: ...

@overload
def roundeven(x: kiln.Operand) -> Tensor | Scalar:
    """C's `roundeven`, of each element."""

@overload
def sqrt(x: Scalar | Index | float) -> Scalar: ...

@overload
def sqrt(x: Tensor) -> Tensor: ...

@overload
def sqrt(x: kiln.Operand) -> Tensor | Scalar:
    """C's `sqrt`, of each element."""

@overload
def rsqrt(x: Scalar | Index | float) -> Scalar: ...

@overload
def rsqrt(x: Tensor) -> Tensor: ...

@overload
def rsqrt(x: kiln.Operand) -> Tensor | Scalar:
    """1 / sqrt(x)"""

@overload
def cbrt(x: Scalar | Index | float) -> Scalar: ...

@overload
def cbrt(x: Tensor) -> Tensor: ...

@overload
def cbrt(x: kiln.Operand) -> Tensor | Scalar:
    """C's `cbrt`, of each element."""

@overload
def exp(x: Scalar | Index | float) -> Scalar: ...

@overload
def exp(x: Tensor) -> Tensor: ...

@overload
def exp(x: kiln.Operand) -> Tensor | Scalar:
    """C's `exp`, of each element."""

@overload
def exp2(x: Scalar | Index | float) -> Scalar: ...

@overload
def exp2(x: Tensor) -> Tensor: ...

@overload
def exp2(x: kiln.Operand) -> Tensor | Scalar:
    """C's `exp2`, of each element."""

@overload
def expm1(x: Scalar | Index | float) -> Scalar: ...

@overload
def expm1(x: Tensor) -> Tensor: ...

@overload
def expm1(x: kiln.Operand) -> Tensor | Scalar:
    """C's `expm1`, of each element."""

@overload
def erf(x: Scalar | Index | float) -> Scalar: ...

@overload
def erf(x: Tensor) -> Tensor: ...

@overload
def erf(x: kiln.Operand) -> Tensor | Scalar:
    """C's `erf`, of each element."""

@overload
def erfc(x: Scalar | Index | float) -> Scalar: ...

@overload
def erfc(x: Tensor) -> Tensor: ...

@overload
def erfc(x: kiln.Operand) -> Tensor | Scalar:
    """C's `erfc`, of each element."""

@overload
def log(x: Scalar | Index | float) -> Scalar: ...

@overload
def log(x: Tensor) -> Tensor: ...

@overload
def log(x: kiln.Operand) -> Tensor | Scalar:
    """C's `log`, of each element."""

@overload
def log2(x: Scalar | Index | float) -> Scalar: ...

@overload
def log2(x: Tensor) -> Tensor: ...

@overload
def log2(x: kiln.Operand) -> Tensor | Scalar:
    """C's `log2`, of each element."""

@overload
def log10(x: Scalar | Index | float) -> Scalar: ...

@overload
def log10(x: Tensor) -> Tensor: ...

@overload
def log10(x: kiln.Operand) -> Tensor | Scalar:
    """C's `log10`, of each element."""

@overload
def log1p(x: Scalar | Index | float) -> Scalar: ...

@overload
def log1p(x: Tensor) -> Tensor: ...

@overload
def log1p(x: kiln.Operand) -> Tensor | Scalar:
    """C's `log1p`, of each element."""

@overload
def sin(x: Scalar | Index | float) -> Scalar: ...

@overload
def sin(x: Tensor) -> Tensor: ...

@overload
def sin(x: kiln.Operand) -> Tensor | Scalar:
    """C's `sin`, of each element."""

@overload
def cos(x: Scalar | Index | float) -> Scalar: ...

@overload
def cos(x: Tensor) -> Tensor: ...

@overload
def cos(x: kiln.Operand) -> Tensor | Scalar:
    """C's `cos`, of each element."""

@overload
def tan(x: Scalar | Index | float) -> Scalar: ...

@overload
def tan(x: Tensor) -> Tensor: ...

@overload
def tan(x: kiln.Operand) -> Tensor | Scalar:
    """C's `tan`, of each element."""

@overload
def asin(x: Scalar | Index | float) -> Scalar: ...

@overload
def asin(x: Tensor) -> Tensor: ...

@overload
def asin(x: kiln.Operand) -> Tensor | Scalar:
    """C's `asin`, of each element."""

@overload
def acos(x: Scalar | Index | float) -> Scalar: ...

@overload
def acos(x: Tensor) -> Tensor: ...

@overload
def acos(x: kiln.Operand) -> Tensor | Scalar:
    """C's `acos`, of each element."""

@overload
def atan(x: Scalar | Index | float) -> Scalar: ...

@overload
def atan(x: Tensor) -> Tensor: ...

@overload
def atan(x: kiln.Operand) -> Tensor | Scalar:
    """C's `atan`, of each element."""

@overload
def sinh(x: Scalar | Index | float) -> Scalar: ...

@overload
def sinh(x: Tensor) -> Tensor: ...

@overload
def sinh(x: kiln.Operand) -> Tensor | Scalar:
    """C's `sinh`, of each element."""

@overload
def cosh(x: Scalar | Index | float) -> Scalar: ...

@overload
def cosh(x: Tensor) -> Tensor: ...

@overload
def cosh(x: kiln.Operand) -> Tensor | Scalar:
    """C's `cosh`, of each element."""

@overload
def tanh(x: Scalar | Index | float) -> Scalar: ...

@overload
def tanh(x: Tensor) -> Tensor: ...

@overload
def tanh(x: kiln.Operand) -> Tensor | Scalar:
    """C's `tanh`, of each element."""

@overload
def asinh(x: Scalar | Index | float) -> Scalar: ...

@overload
def asinh(x: Tensor) -> Tensor: ...

@overload
def asinh(x: kiln.Operand) -> Tensor | Scalar:
    """C's `asinh`, of each element."""

@overload
def acosh(x: Scalar | Index | float) -> Scalar: ...

@overload
def acosh(x: Tensor) -> Tensor: ...

@overload
def acosh(x: kiln.Operand) -> Tensor | Scalar:
    """C's `acosh`, of each element."""

@overload
def atanh(x: Scalar | Index | float) -> Scalar: ...

@overload
def atanh(x: Tensor) -> Tensor: ...

@overload
def atanh(x: kiln.Operand) -> Tensor | Scalar:
    """C's `atanh`, of each element."""

@overload
def pow(x: Scalar | Index | float, y: Scalar | Index | float) -> Scalar: ...

@overload
def pow(x: Tensor, y: kiln.Operand) -> Tensor: ...

@overload
def pow(x: kiln.Operand, y: Tensor) -> Tensor: ...

@overload
def pow(x: kiln.Operand, y: kiln.Operand) -> Tensor | Scalar:
    """C's `pow`, of each element."""

@overload
def atan2(x: Scalar | Index | float, y: Scalar | Index | float) -> Scalar: ...

@overload
def atan2(x: Tensor, y: kiln.Operand) -> Tensor: ...

@overload
def atan2(x: kiln.Operand, y: Tensor) -> Tensor: ...

@overload
def atan2(x: kiln.Operand, y: kiln.Operand) -> Tensor | Scalar:
    """C's `atan2`, of each element."""

@overload
def copysign(x: Scalar | Index | float, y: Scalar | Index | float) -> Scalar: ...

@overload
def copysign(x: Tensor, y: kiln.Operand) -> Tensor: ...

@overload
def copysign(x: kiln.Operand, y: Tensor) -> Tensor: ...

@overload
def copysign(x: kiln.Operand, y: kiln.Operand) -> Tensor | Scalar:
    """C's `copysign`, of each element."""

@overload
def fmod(x: Scalar | Index | float, y: Scalar | Index | float) -> Scalar: ...

@overload
def fmod(x: Tensor, y: kiln.Operand) -> Tensor: ...

@overload
def fmod(x: kiln.Operand, y: Tensor) -> Tensor: ...

@overload
def fmod(x: kiln.Operand, y: kiln.Operand) -> Tensor | Scalar:
    """C's `fmod`, of each element."""

@overload
def fmax(x: Scalar | Index | float, y: Scalar | Index | float) -> Scalar: ...

@overload
def fmax(x: Tensor, y: kiln.Operand) -> Tensor: ...

@overload
def fmax(x: kiln.Operand, y: Tensor) -> Tensor: ...

@overload
def fmax(x: kiln.Operand, y: kiln.Operand) -> Tensor | Scalar:
    """C's `fmax`, of each element."""

@overload
def fmin(x: Scalar | Index | float, y: Scalar | Index | float) -> Scalar: ...

@overload
def fmin(x: Tensor, y: kiln.Operand) -> Tensor: ...

@overload
def fmin(x: kiln.Operand, y: Tensor) -> Tensor: ...

@overload
def fmin(x: kiln.Operand, y: kiln.Operand) -> Tensor | Scalar:
    """C's `fmin`, of each element."""

@overload
def maximum(x: Index | int, y: Index | int) -> Index: ...

@overload
def maximum(x: Scalar | Index | float, y: Scalar | Index | float) -> Scalar: ...

@overload
def maximum(x: Tensor, y: kiln.Operand) -> Tensor: ...

@overload
def maximum(x: kiln.Operand, y: Tensor) -> Tensor: ...

@overload
def maximum(x: kiln.Operand, y: kiln.Operand) -> Tensor | Scalar:
    """The larger, or NaN if either is."""

@overload
def minimum(x: Index | int, y: Index | int) -> Index: ...

@overload
def minimum(x: Scalar | Index | float, y: Scalar | Index | float) -> Scalar: ...

@overload
def minimum(x: Tensor, y: kiln.Operand) -> Tensor: ...

@overload
def minimum(x: kiln.Operand, y: Tensor) -> Tensor: ...

@overload
def minimum(x: kiln.Operand, y: kiln.Operand) -> Tensor | Scalar:
    """The smaller, or NaN if either is."""

@overload
def fma(x: Scalar | Index | float, y: Scalar | Index | float, z: Scalar | Index | float) -> Scalar: ...

@overload
def fma(x: Tensor, y: kiln.Operand, z: kiln.Operand) -> Tensor: ...

@overload
def fma(x: kiln.Operand, y: Tensor, z: kiln.Operand) -> Tensor: ...

@overload
def fma(x: kiln.Operand, y: kiln.Operand, z: Tensor) -> Tensor: ...

@overload
def fma(x: kiln.Operand, y: kiln.Operand, z: kiln.Operand) -> Tensor | Scalar:
    """x * y + z, rounded once."""

@overload
def select(condition: Scalar | Index | float, if_true: Scalar | Index | float, if_false: Scalar | Index | float) -> Scalar: ...

@overload
def select(condition: Tensor, if_true: kiln.Operand, if_false: kiln.Operand) -> Tensor: ...

@overload
def select(condition: kiln.Operand, if_true: Tensor, if_false: kiln.Operand) -> Tensor: ...

@overload
def select(condition: kiln.Operand, if_true: kiln.Operand, if_false: Tensor) -> Tensor: ...

@overload
def select(condition: kiln.Operand, if_true: kiln.Operand, if_false: kiln.Operand) -> Tensor | Scalar:
    """`if_true` where the i1 `condition` holds."""

@overload
def cast(x: Scalar | Index | float, type: DType) -> Scalar: ...

@overload
def cast(x: Tensor, type: DType) -> Tensor: ...

@overload
def cast(x: kiln.Operand, type: DType) -> Tensor | Scalar:
    """Converts a value, or gives a number its type. To i1, it is x != 0."""

@overload
def cast_unsigned(x: Scalar | Index | float, type: DType) -> Scalar: ...

@overload
def cast_unsigned(x: Tensor, type: DType) -> Tensor: ...

@overload
def cast_unsigned(x: kiln.Operand, type: DType) -> Tensor | Scalar:
    """`cast`, with the integer side taken as unsigned."""

@overload
def bitcast(x: Scalar | Index | float, type: DType) -> Scalar: ...

@overload
def bitcast(x: Tensor, type: DType) -> Tensor: ...

@overload
def bitcast(x: kiln.Operand, type: DType) -> Tensor | Scalar:
    """Keeps the bits, between types of one width."""

@overload
def clamp(x: Index | int, low: Index | int, high: Index | int) -> Index: ...

@overload
def clamp(x: Scalar | Index | float, low: Scalar | Index | float, high: Scalar | Index | float) -> Scalar: ...

@overload
def clamp(x: Tensor, low: kiln.Operand, high: kiln.Operand) -> Tensor: ...

@overload
def clamp(x: kiln.Operand, low: Tensor, high: kiln.Operand) -> Tensor: ...

@overload
def clamp(x: kiln.Operand, low: kiln.Operand, high: Tensor) -> Tensor: ...

@overload
def clamp(x: kiln.Operand, low: kiln.Operand, high: kiln.Operand) -> Tensor | Scalar:
    """minimum(maximum(x, low), high)"""

@overload
def relu(x: Index | int) -> Index: ...

@overload
def relu(x: Scalar | Index | float) -> Scalar: ...

@overload
def relu(x: Tensor) -> Tensor: ...

@overload
def relu(x: kiln.Operand) -> Tensor | Scalar:
    """maximum(x, 0)"""

@overload
def sigmoid(x: Scalar | Index | float) -> Scalar: ...

@overload
def sigmoid(x: Tensor) -> Tensor: ...

@overload
def sigmoid(x: kiln.Operand) -> Tensor | Scalar:
    """1 / (1 + exp(-x))"""

@overload
def silu(x: Scalar | Index | float) -> Scalar: ...

@overload
def silu(x: Tensor) -> Tensor: ...

@overload
def silu(x: kiln.Operand) -> Tensor | Scalar:
    """x * sigmoid(x)"""

@overload
def gelu(x: Scalar | Index | float) -> Scalar: ...

@overload
def gelu(x: Tensor) -> Tensor: ...

@overload
def gelu(x: kiln.Operand) -> Tensor | Scalar:
    """The exact form, with `erf`."""

class Builder:
    """Writes one function. It and its values belong to one thread."""

    def __init__(self, name: str) -> None: ...

    def dim(self, name: str, min: int = 0, max: int | None = None, multiple_of: int = 1) -> Index:
        """
        A size that each call sets, through an input that has it as a whole axis.
        """

    def input(self, name: str, type: DType, shape: Sequence[kiln.Size]) -> Tensor:
        """Adds an argument."""

    def unsigned_input(self, name: str, type: DType, shape: Sequence[kiln.Size]) -> Tensor:
        """Adds an integer argument that the signature calls unsigned."""

    def scalar_input(self, name: str, type: DType) -> Scalar:
        """Adds an argument of rank 0."""

    def index_input(self, name: str) -> Index:
        """Adds an i64 argument of rank 0, which can be used as a size."""

    def output(self, value: kiln.Operand, name: str = '', unsigned: bool = False) -> None:
        """Adds a result. A scalar has rank 0."""

    def size_from(self, value: kiln.Operand) -> Index:
        """A size from data: an integer scalar, or a tensor of rank 0."""

    def output_in_place(self, input: Tensor, value: Tensor) -> None:
        """Adds a result that replaces what the caller's `input` held."""

    def assert_that(self, condition: kiln.Operand, message: str) -> None:
        """
        Ends a call with `message` unless every element of the i1 `condition` is true.
        """

    def finish(self) -> Program:
        """
        The program. After this, neither the builder nor its values can build any more.
        """

def require(comparison: kiln.Operand, reason: str) -> None:
    """
    States a comparison of two sizes. It is checked now if both are static, and otherwise in every call.
    """

@overload
def constant(array: kiln.ArrayLike) -> Tensor:
    """A copy of the array, in the program."""

@overload
def constant(numbers: Sequence[kiln.Operand], type: DType) -> Tensor:
    """A vector of plain numbers."""

def generic(shape: Sequence[kiln.Size], element: Callable[..., Scalar | Index]) -> Tensor:
    """result[i...] = element(i...). The function runs once, at once."""

def fill(shape: Sequence[kiln.Size], value: kiln.Operand, type: DType) -> Tensor:
    """`value` is a number, or has `type` and broadcasts to `shape`."""

def reduce(combiner: str, shape: Sequence[kiln.Size], reduced: Sequence[kiln.Size], element: Callable[..., Scalar | Index], initial: kiln.Operand | None = None) -> Tensor:
    """
    result[i...] combines `initial` with element(i..., k...) for every k... in `reduced`, in any order.

    The combiner is 'add', 'mul', 'maximum', 'minimum', 'bit_and', 'bit_or', 'bit_xor', 'argmax' or 'argmin'.
    """

@overload
def fold(shape: Sequence[kiln.Size], reduced: Sequence[kiln.Size], initial: kiln.Operand, step: Callable[..., Scalar | Index]) -> Tensor:
    """
    Runs state = step(state, i..., k...) for each k... in `reduced`, in order, and gives the last state as result[i...].
    """

@overload
def fold(shape: Sequence[kiln.Size], reduced: Sequence[kiln.Size], initial: Sequence[kiln.Operand], step: Callable[..., Sequence[Scalar | Index]]) -> list[Tensor]:
    """The same, with a list as the state."""

def fold_between(shape: Sequence[kiln.Size], begin: kiln.Operand, end: kiln.Operand, initial: kiln.Operand, step: Callable[..., Scalar | Index]) -> Tensor:
    """
    A fold whose one k runs from begin[i...] up to end[i...], which may come from data.
    """

@overload
def scan(shape: Sequence[kiln.Size], axis: int, initial: kiln.Operand, step: Callable[..., Scalar | Index]) -> Tensor:
    """
    Runs state = step(state, i...) along `axis`, and gives each new state as result[i...].
    """

@overload
def scan(shape: Sequence[kiln.Size], axis: int, initial: Sequence[kiln.Operand], step: Callable[..., Sequence[Scalar | Index]]) -> list[Tensor]:
    """The same, with a list as the state."""

def scatter(x: Tensor, loops: Sequence[kiln.Size], place: Callable[..., Sequence[Scalar | kiln.Size]], element: Callable[..., Scalar | Index], skip: bool = False, unique: bool = False) -> Tensor:
    """
    `x`, but for each i... in `loops`, in order, the element at place(i...) becomes element(old, i...).

    A place from data that is out of range ends the call, unless `skip`. `unique` promises that no two points share a place.
    """

def if_else(condition: Tensor, then: Callable[[], Sequence[Tensor]], otherwise: Callable[[], Sequence[Tensor]]) -> list[Tensor]:
    """The tensors of one branch. `condition` is an i1 with one element."""

def while_loop(initial: Sequence[Tensor], test: Callable[[list[Tensor]], Tensor], step: Callable[[list[Tensor]], Sequence[Tensor]]) -> list[Tensor]:
    """Runs state = step(state) while test(state) is true."""

def for_loop(count: kiln.Size, initial: Sequence[Tensor], step: Callable[[Index, list[Tensor]], Sequence[Tensor]]) -> list[Tensor]:
    """
    Runs step(k, state) for each k below `count`.

    It gives the next state, and then any tensors to stack. The results are the last state and those stacks.
    """

def sort(operands: Sequence[Tensor], axis: int, before: Callable[[list[Scalar], list[Scalar]], Scalar]) -> list[Tensor]:
    """
    Sorts tensors of one shape together, stably. before(a, b) gets an element of each, at two positions.
    """

def top_k(x: Tensor, k: kiln.Size, axis: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The values and i64 indices of the `k` largest or smallest, in order."""

def sum(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    """The sum over `axes`. With `keepdims` they stay, with size 1."""

def mean(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    """The mean over `axes`."""

def max(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    """The largest over `axes`."""

def min(x: Tensor, axes: Sequence[int], keepdims: bool = False) -> Tensor:
    """The smallest over `axes`."""

def argmax(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The i64 position of the first largest element."""

def argmin(x: Tensor, axis: int, keepdims: bool = False) -> Tensor:
    """The i64 position of the first smallest element."""

def cumsum(x: Tensor, axis: int) -> Tensor:
    """The sums up to and including each position."""

def matmul(a: Tensor, b: Tensor, type: DType | None = None) -> Tensor:
    """As in NumPy. `type` is that of the result."""

def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, type: DType | None = None) -> Tensor:
    """
    result[i..., n] = bias[n] + the sum over k of x[i..., k] * weight[n, k]
    """

def einsum(equation: str, operands: Sequence[Tensor], type: DType | None = None) -> Tensor:
    """NumPy's notation. It is one sum, however many operands."""

def attention(q: Tensor, k: Tensor, v: Tensor, scale: kiln.Operand | None = None, score: Callable[..., Scalar | Index] | None = None, mask: Tensor | None = None, causal: bool = False, type: DType | None = None) -> Tensor:
    """
    softmax(score(q @ k.T * scale) + mask) @ v, for [batch..., heads, positions, depth].

    score(s, batch..., head, query, key) changes each scaled score. An i1 mask keeps where it is true. With `causal`, the last query sees every key.
    """

def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x) / sum(exp(x)), without overflow."""

def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`."""

def rms_norm(x: Tensor, weight: Tensor, epsilon: float = 1e-05) -> Tensor:
    """Divides by the root mean square of the last axis, and scales."""

def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, epsilon: float = 1e-05) -> Tensor:
    """Standardizes the last axis, and then scales and shifts."""

def gather(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """result[a..., i..., b...] = x[a..., indices[i...], b...]"""

def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """result[a..., i, b...] = x[a..., indices[a..., i, b...], b...]"""

def gather_or(x: Tensor, indices: Tensor, axis: int, fill: kiln.Operand) -> Tensor:
    """`gather`, but an index that is out of range gives `fill`."""

def take_along_axis_or(x: Tensor, indices: Tensor, axis: int, fill: kiln.Operand) -> Tensor:
    """`take_along_axis`, but an index that is out of range gives `fill`."""

def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """Axis k of the result is `order[k]` of `x`."""

def reshape(x: Tensor, shape: Sequence[kiln.Size]) -> Tensor:
    """The same elements, in row-major order."""

def broadcast_to(x: Tensor, shape: Sequence[kiln.Size]) -> Tensor:
    """As in NumPy."""

def slice(x: Tensor, axis: int, begin: kiln.Size, end: kiln.Size, step: int = 1) -> Tensor:
    """
    Every `step`th element of [begin, end), which must lie inside the axis.
    """

def iota(size: kiln.Size, type: DType = i64) -> Tensor:
    """0, 1 ... size - 1"""

def insert(x: Tensor, part: Tensor, axis: int, begin: kiln.Size) -> Tensor:
    """`x`, with `part` in place of its slice from `begin` on."""

def scatter_along(x: Tensor, indices: Tensor, updates: Tensor, axis: int, add: bool = False, skip: bool = False) -> Tensor:
    """
    The reverse of `gather`. Of equal indices the last wins, unless they `add`.
    """

def pack(x: Tensor, axes: Sequence[int], tiles: Sequence[kiln.Size], order: Sequence[int] = (), padding: kiln.Operand | None = None) -> Tensor:
    """
    Cuts `axes` into `tiles`, which become the last axes. `order` permutes the others.
    """

def unpack(packed: Tensor, axes: Sequence[int], tiles: Sequence[kiln.Size], shape: Sequence[kiln.Size], order: Sequence[int] = ()) -> Tensor:
    """The reverse of `pack`: the plain tensor of this shape."""

class Array:
    """
    A dense result in host memory, which `numpy.asarray` and `torch.from_dlpack` share.
    """

    @property
    def type(self) -> DType:
        """The type of its elements."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""

    def __repr__(self) -> str: ...

    @property
    def is_unsigned(self) -> bool:
        """Whether the signature calls its integers unsigned."""

    def __dlpack__(self, *, stream: Any | None = None, max_version: Any | None = None, dl_device: Any | None = None, copy: bool | None = None) -> Any: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...

    def __array__(self, dtype: Any | None = None, copy: bool | None = None) -> Any: ...

class View:
    """
    Dense memory at an address, which the caller keeps alive and kiln cannot check.

    `device` is None for the host, or a GPU such as ('cuda', 0).
    """

    def __init__(self, address: int, type: DType, shape: Sequence[int], device: tuple[str, int] | None = None) -> None: ...

    @property
    def type(self) -> DType:
        """The type of its elements."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""

    def __repr__(self) -> str: ...

    @property
    def address(self) -> int:
        """Where it starts."""

class Context:
    """
    The threads and the temporary memory of one call at a time.

    Without `threads`, it uses the process's shared ones. With `openmp`, the path of a library that is loaded, it uses that library's OpenMP threads.
    """

    def __init__(self, threads: int | None = None, openmp: str | os.PathLike[str] | None = None) -> None: ...

    @property
    def threads(self) -> int:
        """The most threads that a kernel may use."""

    def use_stream(self, stream: int) -> None:
        """
        Makes calls on a GPU queue their work on this stream, and not wait for it.
        """

    def synchronize(self) -> None:
        """
        Waits for the queued calls, and raises the first of their assertions that failed.
        """

    def check_assertions(self) -> None:
        """The same, but it does not wait if none of those calls can fail."""

    def release_memory(self) -> None:
        """Gives back the temporary memory."""

def release_memory() -> None:
    """
    Gives back the temporary memory of this thread's calls that had no context.
    """

class Device:
    """A GPU of this machine."""

    @property
    def target(self) -> str:
        """The target that suits it best."""

    @property
    def index(self) -> int:
        """Its vendor's number for it."""

    @property
    def name(self) -> str: ...

    @property
    def memory_bytes(self) -> int: ...

    def __repr__(self) -> str: ...

def devices() -> list[Device]:
    """The GPUs of every vendor whose driver works here."""

class Kernel:
    """One launch of a profiled call."""

    @property
    def name(self) -> str:
        """Its symbol."""

    @property
    def description(self) -> str: ...

    @property
    def seconds(self) -> float: ...

    @property
    def bytes(self) -> int:
        """The compiler's estimate, or 0."""

    @property
    def flops(self) -> int:
        """The compiler's estimate, or 0."""

    @property
    def workers(self) -> int: ...

    def __repr__(self) -> str: ...

class Function:
    """A compiled function. Any threads may call it at once."""

    @property
    def name(self) -> str: ...

    @property
    def signature(self) -> Signature:
        """Its inputs, without the weights that are bound, and its outputs."""

    def __call__(self, *inputs: kiln.ArrayLike | float, context: Context | None = None, outputs: Sequence[kiln.ArrayLike] | None = None) -> list[Any]:
        """
        The results, as new `Array`s or in `outputs`.

        One that aliases an input updates that array, which is returned in its place.
        """

    def call_allocating(self, inputs: Sequence[kiln.ArrayLike | float], allocate: Callable[[int, DType, tuple[int, ...]], kiln.ArrayLike], context: Context | None = None) -> list[Any]:
        """
        The results, in what allocate(position, type, shape) gives for each.

        For one that aliases an input, it must give that input's memory.
        """

    def profile(self, *inputs: kiln.ArrayLike | float, context: Context | None = None) -> list[Kernel]:
        """Warms up, and then times each kernel of one call."""

    def __repr__(self) -> str: ...

class Axis:
    """An axis of a parameter."""

    @property
    def size(self) -> int | None:
        """None if each call sets it."""

    @property
    def text(self) -> str:
        """Such as '4096', 'rows' or '2*rows + 1'."""

    @property
    def is_computed(self) -> bool:
        """Whether only running the call finds it."""

    def __repr__(self) -> str: ...

class Parameter:
    """An input or an output of a function."""

    @property
    def name(self) -> str: ...

    @property
    def type(self) -> DType: ...

    @property
    def shape(self) -> list[Axis]: ...

    @property
    def is_strided(self) -> bool:
        """Whether it is read with any strides."""

    @property
    def alias(self) -> int | None:
        """The position of the input that this output updates."""

    @property
    def is_unsigned(self) -> bool: ...

    def __repr__(self) -> str: ...

class Signature:
    """What a function takes and gives."""

    @property
    def inputs(self) -> list[Parameter]: ...

    @property
    def outputs(self) -> list[Parameter]: ...

    def __repr__(self) -> str: ...

class Module:
    """Compiled functions. It is immutable."""

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Module:
        """
        Loads a saved module. It is native code: trust it as you would a library.
        """

    @staticmethod
    def from_bytes(data: bytes) -> Module:
        """`load`, from memory."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes every variant. What `bind` returns cannot be saved."""

    def to_bytes(self) -> bytes:
        """What `save` would write."""

    def bind(self, weights: Mapping[str, kiln.ArrayLike | float], context: Context | None = None) -> Module:
        """
        A module with these weights fixed. It keeps what it needs, so they may be freed.
        """

    def function(self, name: str) -> Function:
        """The function of that name."""

    def function_names(self) -> list[str]:
        """The names of its functions."""

    def write_perf_map(self) -> None:
        """Tells Linux's `perf` its kernels' names."""

    @property
    def target(self) -> str:
        """The target of the variant that was loaded."""

    def __repr__(self) -> str: ...

class Program:
    """Functions before they are compiled. It is immutable."""

    @staticmethod
    def join(programs: Sequence[Program]) -> Program:
        """All their functions, which must have different names."""

    def function_names(self) -> list[str]:
        """The names of its functions."""

    def text(self) -> str:
        """The program as kiln text."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes kiln text, which `load` reads back bit for bit."""

    def __repr__(self) -> str: ...

def load(path: str | os.PathLike[str], fixed: Mapping[str, kiln.ArrayLike] | None = None, sizes: Mapping[str, int] | None = None, seed_input: str = '') -> Program:
    """
    Reads a file of kiln text, MLIR text or ONNX.

    For ONNX, `fixed` makes inputs constant, `sizes` makes dimensions static, and `seed_input` names a new i64 input that seeds its random numbers.
    """

def parse(text: str | bytes, file_name: str = '<text>', fixed: Mapping[str, kiln.ArrayLike] | None = None, sizes: Mapping[str, int] | None = None, seed_input: str = '') -> Program:
    """`load`, from memory."""

class Schedule:
    """Choices that overrule kiln's own. See docs/schedules.md."""

    def __init__(self) -> None:
        """One that overrules nothing."""

    @staticmethod
    def parse(text: str, file_name: str = '<schedule>') -> Schedule:
        """Checks the syntax. Compiling checks that it fits the program."""

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Schedule:
        """`parse`, from a file."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes its text."""

    def text(self) -> str:
        """What `parse` reads."""

def compile(program: Program, target: str = 'cpu', strict_fp: bool = False, entry: str = '', weights: Sequence[str] = (), strided: Sequence[str] | Mapping[str, int | None] = (), data_tiling: bool = True, cache: str | os.PathLike[str] | None = None, schedule: Schedule | None = None, winograd: bool = True, tf32: bool = False, fast_fp8: bool = False, ptxas: str | os.PathLike[str] | None = None) -> Module:
    """
    Compiles for `target`. docs/calling.md describes the options.

    `strided` names the inputs to read with any strides, or maps each to None or to an axis whose stride is 1.
    """

def compile_to_file(program: Program, path: str | os.PathLike[str], target: str = 'cpu', strict_fp: bool = False, entry: str = '', weights: Sequence[str] = (), strided: Sequence[str] | Mapping[str, int | None] = (), data_tiling: bool = True, cache: str | os.PathLike[str] | None = None, schedule: Schedule | None = None, winograd: bool = True, tf32: bool = False, fast_fp8: bool = False, ptxas: str | os.PathLike[str] | None = None) -> None:
    """
    Compiles to a saved module, which this machine need not be able to run.
    """

def schedule_of(program: Program, target: str = 'cpu', strict_fp: bool = False, entry: str = '', weights: Sequence[str] = (), strided: Sequence[str] | Mapping[str, int | None] = (), data_tiling: bool = True, cache: str | os.PathLike[str] | None = None, schedule: Schedule | None = None, winograd: bool = True, tf32: bool = False, fast_fp8: bool = False, ptxas: str | os.PathLike[str] | None = None) -> Schedule:
    """Every choice that compiling with these options makes."""

class Reproducer:
    """A small program and inputs that a stage gets wrong."""

    @property
    def stage(self) -> str:
        """A pass, or 'codegen'."""

    @property
    def source(self) -> str:
        """As kiln text."""

    @property
    def before(self) -> str:
        """The same, as that stage received it."""

    @property
    def inputs(self) -> list[Array]: ...

class CheckReport:
    """What `check` found."""

    @property
    def passed(self) -> bool: ...

    @property
    def text(self) -> str:
        """For a person. Its layout may change."""

    @property
    def reproducer(self) -> Reproducer | None:
        """None unless a stage is wrong."""

    def __bool__(self) -> bool: ...

    def __str__(self) -> str: ...

def check(program: Program, inputs: Sequence[kiln.ArrayLike | float] | None = None, target: str = 'cpu', strict_fp: bool = False, entry: str = '', start: str = '', dims: Mapping[str, int] | None = None, full_size: bool = False, schedule: Schedule | None = None) -> CheckReport:
    """
    Compares the program's results after each pass, from `start` on, and when compiled.

    Without `inputs` it draws random ones, whose dimensions `dims` may set.
    """

class Tuning:
    """The state of a search."""

    @property
    def schedule(self) -> Schedule:
        """The best so far."""

    @property
    def untuned_seconds(self) -> float:
        """Of a call with kiln's own schedule."""

    @property
    def tuned_seconds(self) -> float:
        """Of a call with this one."""

    @property
    def candidates(self) -> int: ...

    @property
    def mismatches(self) -> int:
        """Candidates whose results differed."""

    @property
    def elapsed_seconds(self) -> float: ...

def tune(program: Program, inputs: Sequence[kiln.ArrayLike | float], seconds: float = 30.0, threads: int | None = None, progress: Callable[[Tuning], bool | None] | None = None, target: str = 'cpu', strict_fp: bool = False, entry: str = '', weights: Sequence[str] = (), strided: Sequence[str] | Mapping[str, int | None] = (), data_tiling: bool = True, cache: str | os.PathLike[str] | None = None, schedule: Schedule | None = None, winograd: bool = True, tf32: bool = False, fast_fp8: bool = False, ptxas: str | os.PathLike[str] | None = None) -> Tuning:
    """
    Searches for a quicker schedule, by timing calls on `inputs`, weights included.

    `progress` is called before each candidate, and ends the search by returning False. Compile with the same options to use the schedule.
    """

from kiln import torch as torch
from kiln._aliases import ArrayLike as ArrayLike, Operand as Operand, Size as Size, SupportsDLPack as SupportsDLPack

__version__: str
