"""Operators that compute each element from the same place of their operands."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

import kiln
from kiln import Tensor, select
from kiln.torch.dtypes import STORED, Value, as_operand, convert, is_number, typed, widen
from kiln.torch.lowering import Operator, Site, as_tensor, lowers
from kiln.torch.operators.axes import aten

Function = Callable[..., Value]


def arithmetic(*operators: Operator) -> Callable[[Function], Function]:
    """Registers a function of all the operands, which it gets in the result's wide type."""

    def register(function: Function) -> Function:
        @lowers(*operators)
        def rule(at: Site, *operands: Value) -> Value:
            return function(*(None if x is None else as_operand(x, at.dtype) for x in operands))

        return function

    return register


def _or_on_bools(function: Function, on_bools: Function) -> Function:
    """A mask stays a formula of i1 values, from which attention can tell what to skip."""

    def rule(at: Site, *operands: Value) -> Value:
        if at.dtype == torch.bool:
            return on_bools(*(convert(x, torch.bool) for x in operands))
        return function(*(as_operand(x, at.dtype) for x in operands))

    return rule


def _comparison(compare: Function) -> Function:
    def rule(at: Site, a: Value, b: Value) -> Value:
        plain = {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}
        common = torch.result_type(*(plain.get(type(x), x) for x in map(at.example, (0, 1))))
        return compare(widen(convert(a, common)), widen(convert(b, common)))

    return rule


def _logical(function: Function) -> Function:
    return lambda at, *operands: function(*(convert(x, torch.bool) for x in operands))


def _if_float(function: Function) -> Function:
    return lambda x: function(x) if x.type.is_float else x


def is_nan(x: Value) -> Value:
    return x != x


def bits_of(x: Value) -> Value:
    return kiln.bitcast(x, {1: kiln.i8, 2: kiln.i16, 4: kiln.i32, 8: kiln.i64}[x.type.size])


for _name in (
    *("sqrt", "rsqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"),
    *("atanh", "atan2", "copysign", "maximum", "minimum", "abs", "sigmoid", "silu", "relu"),
):
    arithmetic(getattr(aten, _name))(getattr(kiln, _name))
for _name in ("floor", "ceil", "trunc"):
    arithmetic(getattr(aten, _name))(_if_float(getattr(kiln, _name)))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(getattr(aten, _name))(_comparison(getattr(operator, _name)))
for _name in ("and", "or", "xor"):
    _function = getattr(operator, f"__{_name}__")
    lowers(getattr(aten, f"bitwise_{_name}"))(_or_on_bools(_function, _function))
    lowers(getattr(aten, f"logical_{_name}"))(_logical(_function))

lowers(aten.logical_not)(_logical(operator.invert))
lowers(aten.bitwise_not)(lambda at, x: ~x)
lowers(aten.isnan)(lambda at, x: is_nan(x))
lowers(aten.isinf)(lambda at, x: abs(widen(x)) == math.inf if x.type.is_float else False)
lowers(aten.signbit)(lambda at, x: (bits_of(x) if x.type.is_float else widen(x)) < 0)
arithmetic(aten.round.default)(_if_float(kiln.roundeven))
lowers(aten.neg)(lambda at, x: -x)
lowers(aten.mul)(_or_on_bools(operator.mul, operator.and_))
arithmetic(aten.reciprocal)(lambda x: 1 / x)
arithmetic(aten.sign)(lambda x: kiln.cast(x > 0, x.type) - kiln.cast(x < 0, x.type))
arithmetic(aten.fmax)(lambda a, b: (kiln.fmax if a.type.is_float else kiln.maximum)(a, b))
arithmetic(aten.fmin)(lambda a, b: (kiln.fmin if a.type.is_float else kiln.minimum)(a, b))
arithmetic(aten.angle)(lambda x: select(is_nan(x), x, kiln.cast(x < 0, x.type) * math.pi))
arithmetic(aten.leaky_relu)(lambda x, slope: select(x > 0, x, x * slope))


def _scaled(at: Site, x: Value, alpha: Value) -> Value:
    # Unlike a factor, a number that is added is first rounded to the tensor's type.
    x = widen(convert(x, at.dtype))
    return x if is_number(alpha) and alpha == 1 else x * as_operand(alpha, at.dtype)


@lowers(aten.add)
def _add(at: Site, a: Value, b: Value, alpha: Value) -> Value:
    return _scaled(at, a, 1) + _scaled(at, b, alpha)


@lowers(aten.sub)
def _subtract(at: Site, a: Value, b: Value, alpha: Value) -> Value:
    return _scaled(at, a, 1) - _scaled(at, b, alpha)


def _dividend_and_divisor(at: Site, a: Value, b: Value) -> tuple[Value, Value]:
    divisor = as_operand(b, at.dtype)
    if not divisor.type.is_float and not (is_number(b) and b != 0):
        at.builder.assert_that(divisor != 0, "ZeroDivisionError")
    return as_operand(a, at.dtype), divisor


def _fmod(a: Value, b: Value) -> Value:
    if a.type.is_float:
        return kiln.fmod(a, b)
    rest = a % b
    return select((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    """As in Python. The floor of the rounded quotient would make 1 // 0.1 ten."""
    if not a.type.is_float:
        return a // b
    rest = kiln.fmod(a, b)
    nearly = (a - rest) / b
    nearly = select((rest != 0) & ((b < 0) != (rest < 0)), nearly - 1, nearly)
    whole = kiln.floor(nearly)
    whole = select(nearly - whole > 0.5, whole + 1, whole)
    return select(b == 0, a / b, select(nearly == 0, kiln.copysign(nearly, a / b), whole))


@lowers(aten.div, aten.true_divide)
def _divide(at: Site, a: Value, b: Value, rounding: str | None = None) -> Value:
    a, b = _dividend_and_divisor(at, a, b)
    if rounding == "floor":
        return _floor_divide(a, b)
    if rounding is None:
        return a / b
    return (
        kiln.trunc(widen(convert(a / b, at.dtype))) if a.type.is_float else (a - _fmod(a, b)) // b
    )


lowers(aten.floor_divide)(lambda at, a, b: _divide(at, a, b, "floor"))
lowers(aten.fmod)(lambda at, a, b: _fmod(*_dividend_and_divisor(at, a, convert(b, at.dtype))))


@lowers(aten.remainder)
def _remainder(at: Site, a: Value, b: Value) -> Value:
    a, b = _dividend_and_divisor(at, convert(a, at.dtype), convert(b, at.dtype))
    if not a.type.is_float:
        return a % b
    rest = kiln.fmod(a, b)
    return select((rest != 0) & ((b < 0) != (rest < 0)), rest + b, rest)


_POWERS: dict[float, Function] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: kiln.sqrt,
    -0.5: kiln.rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def float_power(x: Value, y: Value) -> Value:
    """In f64 kiln's is a few units off, which would put 10 ** 2 below 100."""
    power = kiln.pow(x, y)
    if power.type != kiln.f64:
        return power
    is_whole = (kiln.trunc(x) == x) & (kiln.trunc(y) == y) & (y >= 0)
    return select(is_whole, kiln.roundeven(power), power)


@lowers(aten.pow)
def _power(at: Site, base: Value, exponent: Value) -> Value:
    x = widen(convert(base, at.dtype))
    if is_number(exponent) and exponent in _POWERS and (x.type.is_float or exponent >= 1):
        return _POWERS[exponent](x)
    y = widen(convert(exponent, at.dtype))
    if x.type.is_float:
        return float_power(x, y)
    inverse = select(abs(x) == 1, select((y & 1) == 1, x, 1), 0)
    return select(y < 0, inverse, kiln.pow(x, kiln.maximum(y, 0)))


@lowers(aten.clamp, aten.hardtanh)
def _clamp(at: Site, x: Value, low: Value, high: Value) -> Value:
    x = as_operand(x, at.dtype)
    for limit, keep in ((low, kiln.maximum), (high, kiln.minimum)):
        if limit is None:
            continue
        if is_number(limit) and not at.dtype.is_floating_point and at.dtype != torch.bool:
            limit = max(torch.iinfo(at.dtype).min, min(limit, torch.iinfo(at.dtype).max))
        x = keep(x, as_operand(limit, at.dtype))
    return x


@lowers(aten.where.self)
def _where(at: Site, condition: Tensor, a: Value, b: Value) -> Value:
    return select(convert(condition, torch.bool), convert(a, at.dtype), convert(b, at.dtype))


def _shift(is_left: bool) -> Function:
    def rule(at: Site, x: Value, count: Value) -> Value:
        x, count = as_operand(x, at.dtype), as_operand(count, at.dtype)
        fits = (count >= 0) & (count < 8 * STORED[at.dtype].size)
        if is_left:
            return select(fits, x << count, 0)
        return x >> select(fits, count, 8 * x.type.size - 1)

    return rule


lowers(aten.bitwise_left_shift, aten.__lshift__)(_shift(is_left=True))
lowers(aten.bitwise_right_shift, aten.__rshift__)(_shift(is_left=False))


@lowers(aten.round.decimals)
def _round(at: Site, x: Tensor, decimals: int) -> Value:
    x, scale = widen(x), as_operand(10.0 ** abs(decimals), at.dtype)
    return kiln.roundeven(x * scale) / scale if decimals >= 0 else kiln.roundeven(x / scale) * scale


@lowers(aten.gelu)
def _gelu(at: Site, x: Tensor, approximate: str) -> Value:
    if approximate == "none":
        return kiln.gelu(x)
    x = widen(x)
    return 0.5 * x * (1 + kiln.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


@arithmetic(aten.elu)
def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    return select(x > 0, x * scale, kiln.expm1(x * input_scale) * (alpha * scale))


@arithmetic(aten.hypot)
def _hypot(a: Value, b: Value) -> Value:
    large, small = kiln.maximum(abs(a), abs(b)), kiln.minimum(abs(a), abs(b))
    ratio = select(large == 0, 0, small / large)
    is_infinite = (abs(a) == math.inf) | (abs(b) == math.inf)
    return select(is_infinite, math.inf, large * kiln.sqrt(1 + ratio * ratio))


@lowers(aten.nextafter)
def _next_after(at: Site, x: Value, goal: Value) -> Value:
    x, goal = convert(x, at.dtype), convert(goal, at.dtype)
    moved = kiln.bitcast(select((x < goal) == (x > 0), bits_of(x) + 1, bits_of(x) - 1), x.type)
    tiniest = kiln.copysign(kiln.bitcast(kiln.cast(1, bits_of(x).type), x.type), goal)
    step = select(x == goal, goal, select(x == 0, tiniest, moved))
    return select(is_nan(x) | is_nan(goal), math.nan, step)


@lowers(aten.frexp)
def _split_exponent(at: Site, x: Tensor) -> list[Value]:
    wide = kiln.cast(x, kiln.f64)
    is_tiny = abs(wide) < 2.0**-1000
    bits = bits_of(select(is_tiny, wide * 2.0**64, wide))
    exponent = ((bits >> 52) & 0x7FF) - 1022 - kiln.cast(is_tiny, kiln.i64) * 64
    fraction = kiln.bitcast((bits & ~(0x7FF << 52)) | (1022 << 52), kiln.f64)
    is_plain = (wide != 0) & (abs(wide) < math.inf)
    return [select(is_plain, fraction, wide), select(is_plain, exponent, 0)]


def _common_divisor(at: Site, a: Value, b: Value) -> Value:
    def step(state: list[Value], *_: Any) -> list[Value]:
        x, y = state
        return [select(y == 0, x, y), select(y == 0, y, x % y)]

    first = [abs(as_tensor(convert(x, at.dtype))) for x in (a, b)]
    steps = 12 * first[0].type.size  # Euclid's algorithm needs at most 1.45 for each bit
    return kiln.fold(at.shape, [steps], first, step)[0]


lowers(aten.gcd)(_common_divisor)


@lowers(aten.lcm)
def _common_multiple(at: Site, a: Value, b: Value) -> Value:
    divisor = kiln.maximum(_common_divisor(at, a, b), 1)
    return abs(kiln.cast(convert(a, at.dtype) // divisor, kiln.i64) * kiln.cast(typed(b), kiln.i64))
