"""PyTorch's symbolic numbers, which are SymPy expressions, as sizes and scalars of a program."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import sympy
import torch
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.printers import PythonPrinter

import kiln
from kiln.torch.dtypes import Value, typed
from kiln.torch.errors import UnsupportedError

Expression = Any  # of SymPy
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_ARITHMETIC: dict[str, Callable[[Value, Value], Value]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": kiln.maximum,
    "Min": kiln.minimum,
    "And": operator.and_,
    "Or": operator.or_,
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "LessThan": operator.le,
    "StrictLessThan": operator.lt,
    "GreaterThan": operator.ge,
    "StrictGreaterThan": operator.gt,
}
_ON_FLOATS: dict[str, Callable[..., Value]] = {
    "ToFloat": lambda x: x,
    "TruncToFloat": kiln.trunc,
    "FloatTrueDiv": operator.truediv,
    "IntTrueDiv": operator.truediv,
    "FloatPow": kiln.pow,
    **{
        f"OpaqueUnaryFn_{name}": getattr(kiln, name)
        for name in ("sqrt", "exp", "log", "log2", "sin", "cos", "tan", "tanh", "atan")
    },
}
_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "TruncToInt": kiln.trunc,
    "FloorToInt": kiln.floor,
    "CeilToInt": kiln.ceil,
    "RoundToInt": kiln.roundeven,
}


def expression_of(number: Any) -> Expression:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def measures_of(example: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """The numbers that a result shows, each with the method and the arguments that give it."""
    if not isinstance(example, torch.Tensor):
        return [((), example)]
    sizes = [(("size", axis), size) for axis, size in enumerate(example.shape)]
    is_strided = example.layout == torch.strided
    return [*sizes, (("storage_offset",), example.storage_offset())] if is_strided else sizes


def numbers_in(example: Any) -> Iterator[Any]:
    """The symbolic ones of those, for each result of a node."""
    for leaf in tree_leaves(example):
        yield from (number for _, number in measures_of(leaf) if isinstance(number, SYMBOLIC))


def symbols_in(example: Any) -> set[Expression]:
    return {symbol for number in numbers_in(example) for symbol in number.node.expr.free_symbols}


def limits_of(symbol: Expression, shape_env: Any) -> tuple[int | None, int | None]:
    """The least and the greatest value that tracing has allowed a symbol, where there is one."""
    known = shape_env.bound_sympy(symbol)
    least, most = (
        int(limit) if isinstance(limit, sympy.Integer) and abs(limit) < 2**48 else None
        for limit in (known.lower, known.upper)
    )
    return least, most


class Formula:
    """Computes an expression on plain numbers, with the code that PyTorch's guards would have."""

    def __init__(self, expression: Expression) -> None:
        self.__name__ = "formula"  # in the code of the graph that calls it
        self.symbols = list(expression.free_symbols)
        code = f"lambda {', '.join(map(str, self.symbols))}: {PythonPrinter().doprint(expression)}"
        self._function = eval(code, {"math": math, "torch": torch})

    def __call__(self, *numbers: float) -> Any:
        return self._function(*numbers)


def _as_float(value: Value) -> Value:
    return kiln.cast(typed(value), kiln.f64)


def _exact_multiple(expression: Expression) -> tuple[Fraction, Expression] | None:
    """Sees a float as a ratio times an integer, if its rounding cannot cross an integer."""
    kind = type(expression).__name__
    if kind == "ToFloat":
        return Fraction(1), expression.args[0]
    if kind == "IntTrueDiv" and expression.args[1].is_Integer:
        return Fraction(1, int(expression.args[1])), expression.args[0]
    if kind == "Mul" and len(expression.args) == 2 and expression.args[0].is_Number:
        factor, rest = Fraction(float(expression.args[0])), expression.args[1]
        if type(rest).__name__ == "ToFloat" and abs(factor.numerator) * factor.denominator < 2**20:
            return factor, rest.args[0]
    return None


class Sizes:
    """The values of the symbols in one scope. `outside` gives those that a call must pass in."""

    def __init__(
        self, builder: kiln.Builder, outside: Callable[[Expression], Value | None]
    ) -> None:
        self._builder = builder
        self._outside = outside
        self._known: dict[Expression, Value] = {}

    def nested(self) -> "Sizes":
        """For a branch or a loop, whose own symbols end with it."""
        inner = Sizes(self._builder, self._outside)
        inner._known = dict(self._known)
        return inner

    def is_new(self, number: Any) -> bool:
        """Whether it is a symbol that has no value yet."""
        symbol = expression_of(number)
        return bool(symbol.is_Symbol) and self._find(symbol) is None

    def define(self, number: Any, value: Value) -> None:
        self._known[expression_of(number)] = value

    def value(self, number: Any) -> Value:
        return self.evaluate(number.node.expr) if isinstance(number, SYMBOLIC) else number

    def shape(self, example: Any) -> list[kiln.Index]:
        return [as_index(self.value(size)) for size in example.shape]

    def evaluate(self, expression: Expression) -> Value:
        if expression.is_Integer:
            return int(expression)
        if expression.is_Number:
            return float(expression)
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression not in self._known:
            self._known[expression] = self._compute(expression)
        return self._known[expression]

    def check(self, condition: Expression, message: str) -> None:
        """A comparison of sizes becomes a requirement, which the compiler may then rely on."""
        if isinstance(condition, sympy.And):
            for part in condition.args:
                self.check(part, message)
            return
        holds = self.evaluate(condition)
        if holds is True:
            return
        if (
            condition.is_Relational
            and not isinstance(condition, sympy.Ne)
            and all(isinstance(self.evaluate(side), kiln.Index | int) for side in condition.args)
        ):
            kiln.require(holds, message)
        else:
            self._builder.assert_that(typed(holds), message)

    def _find(self, symbol: Expression) -> Value | None:
        return self._known[symbol] if symbol in self._known else self._outside(symbol)

    def _compute(self, expression: Expression) -> Value:
        kind = type(expression).__name__
        if expression.is_Symbol:
            if (value := self._outside(expression)) is None:
                raise UnsupportedError(f"nothing gives the size {expression} a value")
            return value
        if kind in _ROUNDINGS:
            return self._round(kind, expression.args[0])
        if kind == "Piecewise":
            *cases, (otherwise, _) = expression.args
            value = typed(self.evaluate(otherwise))
            for case, condition in reversed(cases):
                value = kiln.select(self.evaluate(condition), self.evaluate(case), value)
            return value if value.type.is_float else self._builder.size_from(value)
        operands = [self.evaluate(operand) for operand in expression.args]
        if kind in _ON_FLOATS:
            return _ON_FLOATS[kind](*map(_as_float, operands))
        if any(typed(operand).type.is_float for operand in operands):
            operands = [_as_float(operand) for operand in operands]
        if kind in _ARITHMETIC:
            return functools.reduce(_ARITHMETIC[kind], operands)
        if kind in ("Pow", "PowByNatural"):
            if isinstance(operands[1], int) and 0 < operands[1] <= 64:
                return math.prod([operands[0]] * operands[1])
            power = kiln.pow(*map(typed, operands))
            return power if power.type.is_float else self._builder.size_from(power)
        if kind == "Abs":
            return kiln.maximum(operands[0], -operands[0])
        if kind == "Not":
            return ~operands[0]
        if kind == "Identity":
            return operands[0]
        raise UnsupportedError(f"kiln cannot compute the size {expression}")

    def _round(self, kind: str, real: Expression) -> Value:
        # Sizes from floats are read back from a kernel, so the usual ones are kept in integers.
        if exact := _exact_multiple(real):
            ratio, whole = exact
            scaled = self.evaluate(whole) * ratio.numerator
            is_positive = whole.is_nonnegative and ratio > 0
            if kind == "FloorToInt" or (kind == "TruncToInt" and is_positive):
                return scaled // ratio.denominator
            if kind == "CeilToInt":
                return (scaled + ratio.denominator - 1) // ratio.denominator
        rounded = _ROUNDINGS[kind](_as_float(self.evaluate(real)))
        return self._builder.size_from(kiln.cast(rounded, kiln.i64))


def as_index(size: Value) -> kiln.Index:
    return size if isinstance(size, kiln.Index) else kiln.Index(size)
