"""Builds, compiles and calls a function of a few arrays."""

import ml_dtypes
import numpy as np

import kiln

TYPES = {
    kiln.i1: np.bool_,
    kiln.i8: np.int8,
    kiln.i16: np.int16,
    kiln.i32: np.int32,
    kiln.i64: np.int64,
    kiln.f16: np.float16,
    kiln.bf16: ml_dtypes.bfloat16,
    kiln.f32: np.float32,
    kiln.f64: np.float64,
    kiln.f8E4M3FN: ml_dtypes.float8_e4m3fn,
    kiln.f8E4M3FNUZ: ml_dtypes.float8_e4m3fnuz,
    kiln.f8E5M2: ml_dtypes.float8_e5m2,
    kiln.f8E5M2FNUZ: ml_dtypes.float8_e5m2fnuz,
}


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def program_of(body, *arrays, takes_builder=False):
    """The function `f`, whose inputs x0, x1 ... are like `arrays`."""
    b = kiln.Builder("f")
    types = {np.dtype(theirs): ours for ours, theirs in TYPES.items()}
    inputs = [b.input(f"x{k}", types[x.dtype], x.shape) for k, x in enumerate(arrays)]
    results = body(b, *inputs) if takes_builder else body(*inputs)
    for result in results if isinstance(results, list | tuple) else [results]:
        b.output(result)
    return b.finish()


def function_of(body, *arrays, **options):
    return kiln.compile(program_of(body, *arrays), **options).function("f")


def assert_close(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5)


def verify(body, arrays, expected, takes_builder=False):
    """`body` gives a list of values. The interpreter is enough to test how they are bound."""
    program = program_of(body, *arrays, takes_builder=takes_builder)
    results = kiln.compile(program, "interp").function("f")(*arrays)
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted)
