"""Special functions, computed in f64."""

import math
from collections.abc import Callable, Sequence

import kiln
from kiln import select
from kiln.torch.dtypes import Value, as_operand
from kiln.torch.lowering import Operator, Site, lowers
from kiln.torch.operators.axes import aten

# B2, B4 ... The asymptotic series below reach 1e-16 with these, once x is past _SHIFT.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SHIFT = 10


def _in_f64(*operators: Operator) -> Callable[[Callable[[Value], Value]], Callable[[Value], Value]]:
    def register(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
        lowers(*operators)(lambda at, x: function(kiln.cast(x, kiln.f64)))
        return function

    return register


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total: Value = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _is_pole(x: Value) -> Value:
    return (x <= 0) & (x == kiln.floor(x))


@_in_f64(aten.lgamma)
def _log_gamma(x: Value) -> Value:
    y = select(x < 0, 1 - x, x)
    is_small = y < _SHIFT
    z = select(is_small, y + _SHIFT, y)
    series = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    value = (z - 0.5) * kiln.log(z) - z + math.log(2 * math.pi) / 2
    value += _polynomial(1 / (z * z), series) / z
    value -= select(is_small, kiln.log(math.prod(y + k for k in range(_SHIFT))), 0)
    value = select((y == 1) | (y == 2), 0, value)
    sine = abs(kiln.sin(math.pi * (x - kiln.roundeven(x))))
    value = select(x < 0, kiln.log(math.pi / sine) - value, value)
    return select(_is_pole(x) | (x == math.inf), math.inf, value)


@_in_f64(aten.digamma)
def _digamma(x: Value) -> Value:
    y = select(x < 0, 1 - x, x)
    z = y + _SHIFT
    series = [b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)]
    value = kiln.log(z) - 0.5 / z - _polynomial(1 / (z * z), series) / (z * z)
    value -= sum(1 / (y + k) for k in range(_SHIFT))
    reflected = value - math.pi / kiln.tan(math.pi * (x - kiln.roundeven(x)))
    return select(x < 0, select(_is_pole(x), math.nan, reflected), value)


def _zeta(s: Value, q: Value) -> Value:
    """Hurwitz's, for s > 1 and q > 0, by Euler and Maclaurin's formula."""
    z = q + _SHIFT
    tail, factor = z / (s - 1) + 0.5, s / z
    for k, b in enumerate(_BERNOULLI, 1):
        tail += factor * (b / math.factorial(2 * k))
        factor *= (s + 2 * k - 1) * (s + 2 * k) / (z * z)
    return sum(kiln.pow(q + k, -s) for k in range(_SHIFT)) + kiln.pow(z, -s) * tail


@lowers(aten.polygamma)
def _polygamma(at: Site, n: int, x: Value) -> Value:
    x = kiln.cast(x, kiln.f64)
    if n == 0:
        return _digamma(x)
    # Below 0 the sum is the one over all whole steps, less its part on the far side of x.
    s, part = n + 1.0, x - kiln.floor(x)
    beyond = (-1) ** (n + 1) * (_zeta(s, 1 - part) - _zeta(s, 1 - x))
    value = _zeta(s, select(x < 0, part, x)) + select(x < 0, beyond, 0)
    if n == 1:  # PyTorch's reflection is finite at the poles, where its sine rounds
        sine = kiln.cast(kiln.sin(math.pi * as_operand(x, at.dtype)), kiln.f64)
        value = select(_is_pole(x), math.pi**2 / (sine * sine) - _zeta(s, 1 - x), value)
    return (-1.0) ** (n + 1) * math.factorial(n) * value


def _scaled_bessel(x: Value, order: int) -> Value:
    """The modified function of the first kind, times exp(-|x|)."""
    a = abs(x)
    near = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]
    far = [
        math.prod(((2 * j - 1) ** 2 - 4 * order**2) / (8 * j) for j in range(1, k + 1))
        for k in range(24)
    ]
    series = _polynomial(a * a / 4, near) * kiln.exp(-a) * (a / 2 if order else 1)
    value = select(a < 20, series, _polynomial(1 / a, far) / kiln.sqrt(2 * math.pi * a))
    return kiln.copysign(value, x) if order else value


_in_f64(aten.special_i0e)(lambda x: _scaled_bessel(x, 0))
_in_f64(aten.special_i1e)(lambda x: _scaled_bessel(x, 1))
_in_f64(aten.i0, aten.special_modified_bessel_i0)(lambda x: _scaled_bessel(x, 0) * kiln.exp(abs(x)))
_in_f64(aten.special_i1, aten.special_modified_bessel_i1)(
    lambda x: _scaled_bessel(x, 1) * kiln.exp(abs(x))
)
_in_f64(aten.special_spherical_bessel_j0)(
    lambda x: select(x == 0, 1, select(abs(x) == math.inf, 0, kiln.sin(x) / x))
)


def _inverse_erfc(tail: Value, near_zero: Value) -> Value:
    """The y >= 0 whose erfc is `tail`. `near_zero` is 1 - `tail`, without its rounding."""
    # Winitzki's approximation is within 0.2%, and each of Halley's steps triples the digits.
    log = select(tail > 0.5, kiln.log1p(-near_zero * near_zero), kiln.log(tail * (2 - tail)))
    middle = 2 / (math.pi * 0.147) + log / 2
    y = kiln.sqrt(kiln.maximum(kiln.sqrt(middle * middle - log / 0.147) - middle, 0))
    for _ in range(4):
        excess = select(tail > 0.5, kiln.erf(y) - near_zero, tail - kiln.erfc(y))
        step = excess / (2 / math.sqrt(math.pi) * kiln.exp(-y * y))
        y -= step / (1 + y * step)
    return select(tail == 0, math.inf, y)


@_in_f64(aten.erfinv)
def _inverse_erf(x: Value) -> Value:
    return kiln.copysign(_inverse_erfc(1 - abs(x), abs(x)), x)


@_in_f64(aten.special_ndtri)
def _normal_quantile(p: Value) -> Value:
    y = _inverse_erfc(2 * kiln.minimum(p, 1 - p), abs(2 * p - 1))
    return kiln.copysign(y * math.sqrt(2), p - 0.5)


@_in_f64(aten.special_erfcx)
def _scaled_erfc(x: Value) -> Value:
    series = [(-1) ** k * math.prod(range(1, 2 * k, 2)) for k in range(9)]
    far = _polynomial(0.5 / (x * x), series) / (x * math.sqrt(math.pi))
    return select(x > 20, far, kiln.exp(x * x) * kiln.erfc(x))
