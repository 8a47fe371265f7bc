"""What a call takes, and what it gives."""

import gc

import numpy as np
import pytest

import kiln
from harness import TYPES, assert_close, floats, function_of

X = floats(3, 4)


@pytest.fixture(scope="module")
def double():
    return function_of(lambda x: x * 2, X)


@pytest.fixture(scope="module")
def increment():
    b = kiln.Builder("f")
    x = b.input("x", kiln.f32, [3, 4])
    b.output_in_place(x, x + 1)
    return kiln.compile(b.finish()).function("f")


def view_of(array):
    return kiln.View(array.ctypes.data, kiln.f32, array.shape)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(3, 4)


@pytest.mark.parametrize("type", TYPES)
def test_every_type_passes_both_ways(type):
    x = np.array([[0, 1], [1, 1], [0, 2]]).astype(TYPES[type]).T
    (result,) = function_of(lambda x: kiln.ops.flip(x, 0), x)(x)
    assert (result.type, result.shape) == (type, (2, 3))
    assert np.asarray(result).dtype == x.dtype
    assert np.asarray(result).tobytes() == x[::-1].tobytes()


@pytest.mark.parametrize(
    "x",
    [read_only(X), np.asfortranarray(X), X[::-1], np.broadcast_to(X[0], (3, 4)), misaligned(X)],
)
@pytest.mark.parametrize("strided", [(), ["x0"], {"x0": 1}])
def test_any_layout_gives_the_right_answer(x, strided):
    assert_close(function_of(lambda x: x * 2, X, strided=strided)(x)[0], x * 2)


def test_a_strided_input_is_not_copied():
    b = kiln.Builder("f")
    b.output(b.input("x", kiln.f32, [2**20, 2**20])[5, 5])
    f = kiln.compile(b.finish(), strided=["x"]).function("f")
    assert_close(f(np.broadcast_to(np.float32(7), (2**20, 2**20)))[0], 7)


def test_a_result_is_shared_and_outlives_its_array(double):
    (result,) = double(X)
    first, second = np.asarray(result), np.from_dlpack(result)
    assert np.shares_memory(first, second)
    assert not np.shares_memory(first, np.array(result))
    assert not np.shares_memory(first, np.from_dlpack(result, copy=True))
    assert np.asarray(result, dtype=np.float64).dtype == np.float64
    assert_close(double(result)[0], X * 4)
    del result, first
    gc.collect()
    assert_close(second, X * 2)


def test_empty_arrays():
    x = np.zeros((0, 3), np.float32)
    assert np.asarray(function_of(lambda x: x + 1, x)(x)[0]).shape == (0, 3)


def test_a_number_is_a_scalar_of_the_parameters_type():
    like = [np.zeros((), type) for type in (TYPES[kiln.bf16], np.int8, bool)]
    f = function_of(lambda *all: all, *like)
    assert [np.asarray(x).item() for x in f(1.5, np.int64(-3), True)] == [1.5, -3, True]
    for numbers in [(1, 200, True), (1, 1.5, True), (1e39, 1, True), (1, 1, 2)]:
        with pytest.raises(kiln.Error, match=r"^'x\d': the number") as caught:
            f(*numbers)
        assert caught.value.kind == "argument"


def test_results_go_where_the_caller_says(double):
    out = np.zeros_like(X)
    assert double(X, outputs=[out])[0] is out
    assert_close(out, X * 2)
    out.fill(0)
    double(view_of(X), outputs=[view_of(out)])
    assert_close(out, X * 2)

    asked = []

    def allocate(*request):
        asked.append(request)
        return np.empty(request[2], np.float32)

    assert_close(double.call_allocating([X], allocate)[0], X * 2)
    assert asked == [(0, kiln.f32, (3, 4))]
    with pytest.raises(ZeroDivisionError):
        double.call_allocating([X], lambda *_: 1 / 0)
    with pytest.raises(kiln.Error, match="axis 0"):
        double.call_allocating([X], lambda *_: floats(2, 4))


def test_an_update_changes_the_callers_array(increment):
    x = X.copy()
    assert increment(x)[0] is x
    increment(x, outputs=[x])
    increment.call_allocating([view_of(x)], lambda *_: x)
    increment.profile(x)
    assert_close(x, X + 4)


@pytest.mark.parametrize("x", [read_only(X), np.asfortranarray(X), misaligned(X)])
def test_a_write_that_would_be_lost_is_refused(x, double, increment):
    with pytest.raises(kiln.Error, match="dense, writable"):
        increment(x)
    with pytest.raises(kiln.Error, match="dense, writable"):
        double(X, outputs=[x])


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([], kiln.Error, "expected 1 inputs, but got 0"),
        ([X.astype(np.float64)], kiln.Error, "f64"),
        ([X.T], kiln.Error, "axis 0"),
        ([1.0], kiln.Error, "x0"),
        ([X.astype(np.complex64)], kiln.Error, "no type"),
        ([np.zeros([1] * 9, np.float32)], kiln.Error, "at most 8 axes"),
        ([kiln.View(64, kiln.f32, (3, 4), ("cuda", 0))], kiln.Error, "GPU"),
        ([X.astype(">f4")], TypeError, "DLPack"),
        ([X.tolist()], TypeError, "DLPack"),
        ([None], TypeError, "DLPack"),
    ],
)
def test_a_wrong_input_is_refused(double, inputs, error, message):
    with pytest.raises(error, match=message):
        double(*inputs)


@pytest.mark.parametrize(
    "arguments", [(0, [1]), (64, [-1]), (64, [2**62]), (64, [1] * 9), (64, [1], ("tpu", 0))]
)
def test_an_impossible_view_is_refused(arguments):
    with pytest.raises(kiln.Error):
        kiln.View(arguments[0], kiln.f32, *arguments[1:])


def test_pytorchs_tensors(double, increment):
    torch = pytest.importorskip("torch")
    x = torch.tensor(X)
    negated = torch.complex(x, x).conj().imag
    assert negated.is_neg()
    assert_close(double(negated)[0], X * -2)
    assert_close(double(torch.nn.Parameter(x.T.contiguous()).T)[0], X * 2)
    with pytest.raises(kiln.Error, match="writable"):
        increment(negated)
    with pytest.raises((TypeError, kiln.Error)):
        double(x.to("meta"))
    assert increment(x)[0] is x
    assert_close(x, X + 1)

    for ours, theirs in [
        (kiln.i1, torch.bool),
        (kiln.bf16, torch.bfloat16),
        (kiln.f8E5M2, torch.float8_e5m2),
    ]:
        x = torch.tensor([0, 1, 1]).to(theirs)
        (result,) = function_of(lambda x: x, np.zeros(3, TYPES[ours]))(x)
        assert torch.from_dlpack(result).dtype == theirs
        assert torch.from_dlpack(result).data_ptr() == np.asarray(result).ctypes.data
        assert torch.from_dlpack(result).float().tolist() == [0, 1, 1]
