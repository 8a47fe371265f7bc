"""Compares a case's results with what the bundle has stored."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from benchmarks.bundle.manifest import Case

Array = NDArray[Any]

# An i1 is a byte here, so that one that is neither 0 nor 1 shows.
TYPES = {
    "i1": np.int8,
    "i8": np.int8,
    "i16": np.int16,
    "i32": np.int32,
    "i64": np.int64,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
    "f8E4M3FN": ml_dtypes.float8_e4m3fn,
    "f8E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "f8E5M2": ml_dtypes.float8_e5m2,
    "f8E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
}


def load(path: Path, type_name: str) -> Array:
    """Floats become float64, which holds them all."""
    array: Array = np.load(path).view(TYPES[type_name])
    return array if type_name.startswith("i") else array.astype(np.float64)


def precedes(a: Array, b: Array) -> Array:
    """With -0 below +0."""
    return np.asarray((a < b) | ((a == b) & np.signbit(a) & ~np.signbit(b)))


def is_permitted(got: Array, low: Array, high: Array, may_be_nan: Array) -> Array:
    if got.dtype.kind == "i":
        return np.asarray((low > high) | (got == low))
    return np.where(np.isnan(got), may_be_nan, ~precedes(got, low) & ~precedes(high, got))


def is_near(got: Array, wanted: Array, tolerance: float) -> Array:
    """A sum may cancel, so an error is also measured against the norm of its row."""
    if got.dtype.kind == "i" or got.size == 0:
        return np.asarray(got == wanted)
    finite = np.where(np.isfinite(wanted), wanted, 0)
    usual = np.sqrt(np.square(finite).mean(axis=-1 if finite.ndim else None, keepdims=True))
    is_close = np.abs(got - wanted) <= tolerance * (np.abs(finite) + usual)
    return np.asarray(is_close | (got == wanted) | (np.isnan(got) & np.isnan(wanted)))


def norm_mismatch(got: Array, wanted: Array, tolerance: float) -> str | None:
    """Finds an error that is small in each element, but is in most of them."""
    is_finite = np.isfinite(wanted)
    error, norm = (np.linalg.norm(x[is_finite]) for x in (got - wanted, wanted))
    return f"its error is {error / norm:.2g} of its norm" if error > tolerance * norm else None


def result_mismatch(case: Case, stored: Path, position: int, got: Array, name: str) -> str | None:
    if case.tolerance is None:
        low, high, nan = (np.load(stored / f"{k}{position}.npy") for k in ("low", "high", "nan"))
    else:
        low = high = load(stored / f"out{position}.npy", name)
    if got.shape != low.shape:
        return f"its shape is {got.shape}, not {low.shape}"
    if case.tolerance is None:
        is_right = is_permitted(got, low, high, nan)
    else:
        is_right = is_near(got, low, case.tolerance)
    if is_right.all():
        return norm_mismatch(got, low, case.tolerance / 4) if case.tolerance else None
    at = tuple(np.argwhere(~is_right)[0].tolist())
    wanted = f"{low[at]}" if low[at] == high[at] else f"{low[at]} to {high[at]}"
    count = f"{np.count_nonzero(~is_right)} of {got.size} elements are wrong"
    return f"{count}; {list(at)} is {got[at]}, not {'nan' if low[at] > high[at] else wanted}"


def mismatch(case: Case, stored: Path, results: Path, types: list[str]) -> str | None:
    """What is wrong with the files in `results`, if anything is."""
    if len(types) != case.results:
        return f"there are {len(types)} results, not {case.results}"
    with np.errstate(all="ignore"):
        for position, name in enumerate(types):
            got = load(results / f"out{position}.npy", name)
            if wrong := result_mismatch(case, stored, position, got, name):
                return f"result {position}: {wrong}"
    return None
