"""Signatures, lambdas and control flow, and whom their errors blame."""

import inspect

import numpy as np
import pytest

import kiln
from harness import assert_close, floats, verify


def test_a_signature_has_what_the_builder_was_told():
    b = kiln.Builder("f")
    n = b.dim("n", min=2, max=6, multiple_of=2)
    x = b.unsigned_input("x", kiln.i8, [n])
    count, step = b.index_input("count"), b.scalar_input("step", kiln.i8)
    kiln.require(count <= n, "too many")
    b.assert_that(x != 0, "a zero")
    b.output(kiln.slice(x, 0, 0, count) + step, "sum", unsigned=True)
    f = kiln.compile(b.finish()).function("f")
    assert repr(f.signature) == (
        "<Signature (x: i8[n], count: i64[], step: i8[]) -> (sum: i8[count])>"
    )
    assert [p.is_unsigned for p in f.signature.inputs] == [True, False, False]
    result = np.asarray(f(np.uint8([200, 1, 2, 3]), 2, 1)[0])
    assert (result.dtype, result.tolist()) == (np.uint8, [201, 2])
    for x, count, kind, message in [
        ([1] * 3, 1, "argument", "multiple of 2"),
        ([1] * 8, 1, "argument", "at most 6"),
        ([1] * 2, 3, "argument", "too many"),
        ([1, 0], 1, "assertion", "a zero"),
    ]:
        with pytest.raises(kiln.Error, match=message) as caught:
            f(np.uint8(x), count, 1)
        assert caught.value.kind == kind


def test_generics_constants_and_reductions():
    x = floats(3, 4)

    def body(t):
        def over_rows(combiner, **more):
            return kiln.reduce(combiner, [3], [4], lambda i, k: t[i, k], **more)

        return [
            kiln.generic((4, 3), lambda i, j: t[j, i]),
            kiln.generic([3], lambda i: 2 * i),
            kiln.fill([2], 1.5, kiln.f32),
            kiln.constant(x.T[::-1]),
            kiln.constant([1, -2, True], kiln.i16),
            over_rows("add", initial=10),
            *map(over_rows, ["mul", "maximum", "minimum", "argmax", "argmin"]),
            *(kiln.reduce(f"bit_{op}", [], [3], lambda k: k + 5) for op in ["and", "or", "xor"]),
        ]

    reductions = [x.sum(1) + 10, x.prod(1), x.max(1), x.min(1), x.argmax(1), x.argmin(1), 4, 7, 4]
    verify(body, [x], [x.T, [0, 2, 4], [1.5, 1.5], x.T[::-1], [1, -2, 1], *reductions])


def test_folds_scans_and_scatters():
    x = floats(4)

    def body(t):
        def step(state, i):
            return [state[0] + t[i], i]

        start = [kiln.cast(0, kiln.f32), kiln.Index(0)]
        return [
            kiln.fold([], [4], start[0], lambda s, k: s * 2 + t[k]),
            *kiln.fold([], [4], start, step),
            kiln.scan([4], 0, start[0], lambda s, i: s + t[i]),
            *kiln.scan([4], 0, tuple(start), step),
            kiln.scatter(t, [2], lambda i: [1], lambda old, i: old + 1),
        ]

    sums = x.cumsum()
    verify(body, [x], [x @ [8, 4, 2, 1], x.sum(), 3, sums, sums, range(4), x + np.eye(4)[1] * 2])


def test_control_flow():
    x = np.float32([3, 1, 2])

    def body(b, t):
        total = kiln.sum(t, [0])
        return [
            *kiln.if_else(total > 0, lambda: [t + 1], lambda: (t,)),
            *kiln.while_loop([t], lambda s: kiln.max(s[0], [0]) < 20, lambda s: [s[0] * 2]),
            *kiln.for_loop(3, [total], lambda k, s: [s[0] + t[k], s[0]]),
            *kiln.sort([t, kiln.iota(3)], 0, lambda p, q: p[0] < q[0]),
            *kiln.top_k(t, 2, 0, largest=False),
            kiln.iota(b.size_from(kiln.cast(total, kiln.i64))),
        ]

    expected = [x + 1, x * 8, 12, [6, 9, 10], [1, 2, 3], [1, 2, 0], [1, 2], [1, 2], range(6)]
    verify(body, [x], expected, takes_builder=True)


def test_errors_name_the_line_of_python():
    b = kiln.Builder("f")
    x = b.input("x", kiln.f32, [4])
    line = inspect.currentframe().f_lineno
    mistakes = [
        (lambda: x & x, "operator&: not defined for f32"),
        (lambda: kiln.ops.flip(x, 3), "flip: "),
        (lambda: kiln.generic([4], lambda i: x[i, i]), "subscript: "),
        (lambda: kiln.reduce("sum", [], [4], x.__getitem__), "reduce: 'sum' is none of add, "),
        (lambda: kiln.require(False, "no luck"), "require: no luck"),
    ]
    for offset, (mistake, message) in enumerate(mistakes, 2):
        with pytest.raises(kiln.Error) as caught:
            mistake()
        assert str(caught.value).startswith(f"{__file__}:{line + offset}:1: {message}")
        assert caught.value.kind == "program"


def test_located_takes_the_blame_when_building_and_when_running():
    b = kiln.Builder("f")
    x = b.input("x", kiln.i32, [2])
    with kiln.located("layer", "model.py", 7):
        with pytest.raises(kiln.Error, match=r"^model\.py:7:1: layer: "):
            kiln.generic([2], lambda i: kiln.exp(x[i]))
        b.assert_that(x >= 0, "negative")
        b.output(kiln.generic([2], lambda i: x[x[i]]))
    with pytest.raises(kiln.Error, match=r"test_builder\.py"):
        kiln.exp(x)
    f = kiln.compile(b.finish()).function("f")
    assert_close(f(np.int32([1, 0]))[0], [0, 1])
    for bad in (-1, 2):
        with pytest.raises(kiln.Error, match=r"^model\.py:7:"):
            f(np.int32([bad, 0]))


def test_an_exception_passes_through_a_lambda_and_spoils_nothing():
    raised = KeyError("mine")

    def fail(*_):
        raise raised

    def body(x):
        for build in (
            lambda: kiln.generic([2], fail),
            lambda: kiln.if_else(kiln.sum(x, [0]) > 0, lambda: [x], fail),
            lambda: kiln.for_loop(2, [x], fail),
        ):
            with pytest.raises(KeyError) as caught:
                build()
            assert caught.value is raised
        return [x + 1]

    verify(body, [np.float32([1, 2])], [[2, 3]])


@pytest.mark.parametrize("result", [None, 1.0, "x", [], [None]])
def test_a_lambda_must_return_values(result):
    b = kiln.Builder("f")
    x = b.input("x", kiln.i1, [])
    with pytest.raises(TypeError, match="must return a Scalar"):
        kiln.generic([2], lambda i: result)
    with pytest.raises(TypeError, match="must return a Tensor"):
        kiln.while_loop([x], lambda s: result, lambda s: s)
    with pytest.raises((TypeError, kiln.Error)):
        kiln.if_else(x, lambda: [x], lambda: result)


def test_a_value_is_refused_once_its_lambda_or_its_builder_is_gone():
    b = kiln.Builder("f")
    x = b.input("x", kiln.f32, [b.dim("n")])
    kept = []
    kiln.generic([2], lambda i: kept.append(i) or i)
    with pytest.raises(kiln.Error, match="after the end of the lambda"):
        x[kept[0]]
    del b
    with pytest.raises(kiln.Error, match="finished or destroyed"):
        x + 1
    assert repr(x) == "<Tensor f32[n]>"
