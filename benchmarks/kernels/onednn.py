"""oneDNN as a contender: its matmul primitive, called through onednn_library.cpp."""

from __future__ import annotations

import ctypes
import functools
import sys
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.kernels.contenders import Refusal, Runner, milliseconds_since, result_buffers
from benchmarks.kernels.suite import Array, Workload


class OneDnnTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_char_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_size_t),
    )


class OneDnnProduct(ctypes.Structure):
    _fields_ = (
        *((name, OneDnnTensor) for name in ("a", "b", "bias", "addend", "result")),
        ("scale", ctypes.c_float),
        *((name, ctypes.c_bool) for name in ("gelu", "widen_a", "widen_b", "scale_source")),
    )


def describe(array: Array | None) -> OneDnnTensor:
    if array is None:
        return OneDnnTensor()
    sizes = ctypes.c_int64 * array.ndim
    strides = [stride // array.itemsize for stride in array.strides]
    name = array.dtype.name.encode()
    return OneDnnTensor(array.ctypes.data, name, sizes(*array.shape), sizes(*strides), array.ndim)


class OneDnn:
    name = "oneDNN"

    def __init__(self, library: Path, threads: int) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.onednn_race_open.restype = ctypes.c_void_p
        self.library.onednn_race_implementation.restype = ctypes.c_char_p
        self.library.dnnl_version.restype = ctypes.POINTER(ctypes.c_int * 3)
        self.version = ".".join(map(str, self.library.dnnl_version().contents))
        self.library.omp_set_num_threads(threads)  # of the OpenMP runtime that oneDNN links

    def runners(self, name: str, workload: Workload) -> Iterator[Runner | Refusal]:
        if workload.product is None:
            return
        product = workload.product(*workload.inputs)
        variants = {"direct": (False, False, False)}
        if product.a.dtype != np.float32:
            variants["by way of f32"] = (True, True, False)
        if product.a.dtype.name == "bfloat16":
            variants["left operand in f32"] = (True, False, False)
        if product.scale != 1 and product.bias is None and not product.gelu:
            variants["source scale"] = (False, False, True)

        for variant, flags in variants.items():
            outputs = result_buffers(workload)
            tensors = map(describe, (product.a, product.b, product.bias, product.addend, *outputs))
            request = OneDnnProduct(*tensors, product.scale, product.gelu, *flags)
            start = time.perf_counter()
            handle = ctypes.c_void_p(self.library.onednn_race_open(ctypes.byref(request)))
            compile_ms = milliseconds_since(start)
            if not handle:
                yield Refusal(variant, "it has no such matmul for this CPU")
                continue
            call = functools.partial(self.library.onednn_race_call, handle)
            weakref.finalize(call, self.library.onednn_race_close, handle)
            implementation = self.library.onednn_race_implementation(handle).decode()
            if implementation.startswith("ref"):  # scalar code, at many seconds a call
                yield Refusal(variant, "it has only reference code for this CPU")
                continue
            read = functools.partial(checked, name, outputs)
            yield Runner(f"{variant}, {implementation}", call, read, compile_ms)


def checked(name: str, outputs: list[Array], succeeded: int) -> list[Array]:
    if not succeeded:
        sys.exit(f"race: oneDNN failed on {name}")
    return outputs
