"""Index, Scalar and Tensor, their operators, and the elementwise functions."""

import math
import operator

import numpy as np
import pytest

import kiln
from harness import TYPES, floats, verify

COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]


@pytest.fixture
def b():
    return kiln.Builder("f")


def test_types():
    assert set(TYPES) == set(kiln.DType)
    for ours, theirs in TYPES.items():
        assert getattr(kiln, ours.name) is ours
        assert ours.size == np.dtype(theirs).itemsize
        assert ours.is_float == (not ours.name.startswith("i"))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv", "pow", *COMPARISONS])
def test_float_operators(name):
    op = getattr(operator, name)

    def each(x, y):
        return [op(x, y), op(x, 2), op(1.5, y), op(np.float32(2), y), op(x[1], y)]

    arrays = [np.float32([0.5, 2, 3]), np.float32([1.5, 2, 0.25])]
    verify(each, arrays, each(*arrays))


@pytest.mark.parametrize(
    "name", ["floordiv", "mod", "pow", "and_", "or_", "xor", "lshift", "rshift", *COMPARISONS]
)
def test_integer_operators(name):
    op = getattr(operator, name)

    def each(x, y):
        return [op(x, y), op(x, np.int32(3)), op(-7, y), -x, ~x, abs(x)]

    arrays = [np.int32([-7, 2, 9]), np.int32([2, 2, 4])]
    verify(each, arrays, each(*arrays))


def test_a_result_has_the_class_of_the_widest_operand(b):
    n = b.dim("n")
    x = b.input("x", kiln.i64, [n])
    classes = {
        kiln.Index: [n + 1, 2 * n, n // 2, 7 % n, -n, kiln.maximum(n, 1), kiln.clamp(n, 1, 4)],
        kiln.Scalar: [n < 1, n & 1, n**2, n + x[0], kiln.cast(0.5, kiln.f32), abs(n)],
        kiln.Tensor: [n + x, x[0] * x, kiln.select(n > 0, x, 0)],
    }
    for wanted, values in classes.items():
        assert [type(value) for value in values] == [wanted] * len(values)


def test_sizes_and_reprs(b):
    n = b.dim("n")
    x = b.input("x", kiln.f32, (n + n, 4))
    assert (x.rank, x.type, n.type, x[0, 0].type) == (2, kiln.f32, kiln.i64, kiln.f32)
    assert [size.as_constant() for size in x.shape] == [None, 4]
    assert x.size(0).same_as(2 * n)
    assert x.size(-1).same_as(4)
    assert not n.same_as(n + 1)
    assert repr([x, x[0, 0], kiln.Index(3)]) == "[<Tensor f32[2*n, 4]>, <Scalar f32>, Index(3)]"


def test_a_value_is_no_python_container_or_truth(b):
    x = b.input("x", kiln.f32, [4])
    for misuse in (bool, list, len, lambda x: x[1:2], lambda x: x + "1", lambda x: x + np.ones(4)):
        with pytest.raises(TypeError):
            misuse(x)
    assert {x: 1, x[0]: 2}[x] == 1
    assert x not in [None, "x"]


def test_each_division_says_when_to_use_the_other(b):
    with pytest.raises(kiln.Error, match="use //"):
        b.dim("n") / 2
    with pytest.raises(kiln.Error, match="use /,"):
        2 // b.input("x", kiln.f32, [])


def test_integers_of_every_width(b):
    verify(lambda x: [x & 2**64 - 1, x + -(2**63)], [np.int64([5])], [[5], [5 - 2**63]])
    verify(lambda x: [x * 2**70], [np.float64([1])], [[2.0**70]])
    with pytest.raises(kiln.Error, match="does not fit in i8"):
        b.input("x", kiln.i8, []) + 256
    for bad in (2**63, 1.0, True, None):
        with pytest.raises(TypeError):
            kiln.Index(bad)


def test_subscripts():
    x = floats(2, 3)
    verify(
        lambda x, k: [x[1, 2], x[[0, k[()]]], x[kiln.Index(1), 0], x.at_or([k[()], 0], 9)],
        [x, np.array(2, np.int32)],
        [x[1, 2], x[0, 2], x[1, 0], 9],
    )


def test_math_functions():
    x, y = np.float32([0.3, 0.5, 0.9]), np.float32([-2, 0.2, 3])
    same = "abs floor ceil trunc sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin "
    same += "acos atan sinh cosh tanh asinh atanh"
    erf = np.vectorize(math.erf)
    unary = {name: getattr(np, name)(x) for name in same.split()} | {
        "round": np.floor(x + 0.5),
        "roundeven": np.rint(x),
        "rsqrt": x**-0.5,
        "erf": erf(x),
        "erfc": 1 - erf(x),
        "sigmoid": 1 / (1 + np.exp(-x)),
        "silu": x / (1 + np.exp(-x)),
        "gelu": x / 2 * (1 + erf(x / 2**0.5)),
    }
    verify(lambda x: [getattr(kiln, name)(x) for name in unary], [x], unary.values())
    binary = ["pow", "atan2", "copysign", "fmod", "fmax", "fmin", "maximum", "minimum"]
    verify(
        lambda x, y: [getattr(kiln, name)(x, y) for name in binary],
        [x, y],
        [getattr(np, name)(x, y) for name in binary],
    )
    verify(
        lambda x, y: [kiln.acosh(x + 1), kiln.fma(x, y, 1), kiln.relu(y), kiln.clamp(y, 0, x)],
        [x, y],
        [np.acosh(x + 1), x * y + 1, np.maximum(y, 0), np.clip(y, 0, x)],
    )


def test_conversions():
    x = np.int32([-1, 0, 0x3F800000])
    verify(
        lambda x: [
            kiln.cast(x, kiln.i1),
            kiln.cast_unsigned(x, kiln.i64),
            kiln.bitcast(x, kiln.f32),
        ],
        [x],
        [x != 0, x.view(np.uint32), x.view(np.float32)],
    )
