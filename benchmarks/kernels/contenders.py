"""How each contender compiles and calls a workload. All of them read the same input memory."""

from __future__ import annotations

import ctypes
import functools
import math
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import iree.runtime as iree
import numpy as np
import torch
from numpy.typing import DTypeLike

from benchmarks.kernels.suite import Array, Tensor, Workload, program_of

CACHE_LINE = 64


@dataclass
class Runner:
    """One way in which a contender runs a workload."""

    variant: str
    call: Callable[[], Any]  # the timed part
    read: Callable[[Any], Sequence[Array]]  # from what `call` returns to the results
    compile_ms: float | None = None


@dataclass
class Refusal:
    """A variant that does not compile."""

    variant: str
    reason: str


class Contender(Protocol):
    name: str

    def runners(self, name: str, workload: Workload) -> Iterator[Runner | Refusal]: ...


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Heap memory that starts on a cache line, as the peers' own allocations do."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.full(size + CACHE_LINE, 0xFF, np.uint8)  # no result passes unwritten
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(shape)


def result_buffers(workload: Workload) -> list[Array]:
    return [allocate(result.exact.shape, result.dtype) for result in workload.results]


def bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def milliseconds_since(start: float) -> float:
    return (time.perf_counter() - start) * 1e3


class KilnFailedError(Exception):
    """It refused a program, or gave a wrong result."""


class KilnTensor(ctypes.Structure):
    """`RaceTensor` in race_library.cpp."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rank", ctypes.c_size_t),
    )


class Kiln:
    name = "kiln"

    def __init__(self, library: Path, target: str, threads: int) -> None:
        self.target = target
        self.threads = threads
        self.library = ctypes.CDLL(str(library))
        self.library.kiln_race_open.restype = ctypes.c_void_p
        self.library.kiln_race_error.restype = ctypes.c_char_p

    def runners(self, name: str, workload: Workload) -> Iterator[Runner]:
        outputs = result_buffers(workload)
        tensors = [
            KilnTensor(a.ctypes.data, a.nbytes, (ctypes.c_int64 * a.ndim)(*a.shape), a.ndim)
            for a in (*workload.inputs, *outputs)
        ]
        handle = ctypes.c_void_p(
            self.library.kiln_race_open(
                workload.text.encode() if workload.text else None,
                bytes(workload.files.get(self.name, program_of(name))),
                self.target.encode(),
                self.threads,
                (KilnTensor * len(tensors))(*tensors),
                len(tensors),
            )
        )

        def read(succeeded: int) -> list[Array]:
            if not succeeded:
                reason = self.library.kiln_race_error().decode()
                raise KilnFailedError(f"kiln failed on {name}: {reason}")
            return outputs

        read(bool(handle))
        call = functools.partial(self.library.kiln_race_call, handle)
        weakref.finalize(call, self.library.kiln_race_close, handle)
        yield Runner(self.target, call, read)


IREE_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-opt-level=O3",
    "--iree-input-demote-f64-to-f32=false",
    # IREE keeps a long row's temporaries on the stack, and by default refuses more than 32 KiB.
    f"--iree-llvmcpu-stack-allocation-limit={4 << 20}",
)
IREE_LOOP_FLAGS = (
    "--iree-llvmcpu-loop-vectorization",
    "--iree-llvmcpu-loop-interleaving",
    "--iree-llvmcpu-loop-unrolling",
    "--iree-llvmcpu-slp-vectorization",
    "--iree-llvmcpu-reassociate-fp-reductions",
    "--iree-llvmcpu-use-fast-min-max-ops",
)
# No one set of flags is the fastest on every workload.
IREE_VARIANTS = {
    "O3": (),
    "O3, loop passes": IREE_LOOP_FLAGS,
    "O3, loop passes, split": (*IREE_LOOP_FLAGS, "--iree-dispatch-creation-enable-split-reduction"),
}
IREE_PRODUCT_VARIANTS = {
    "O3": (),
    "O3, data tiling": ("--iree-opt-data-tiling", "--iree-llvmcpu-enable-ukernels=all"),
    "O3, fused data tiling": ("--iree-dispatch-creation-data-tiling",),
}
NO_MLIR = "// torch-mlir failed: "
IREE_TYPES = {
    "bool": iree.HalElementType.BOOL_8,
    "uint8": iree.HalElementType.INT_8,
    "int16": iree.HalElementType.INT_16,
    "int32": iree.HalElementType.INT_32,
    "float64": iree.HalElementType.FLOAT_64,
    "int8": iree.HalElementType.INT_8,
    "int64": iree.HalElementType.INT_64,
    "float16": iree.HalElementType.FLOAT_16,
    "bfloat16": iree.HalElementType.BFLOAT_16,
    "float32": iree.HalElementType.FLOAT_32,
}


class Iree:
    name = "IREE"

    def __init__(self, threads: int, cpu: str = "host") -> None:
        self.flags = (*IREE_FLAGS, f"--iree-llvmcpu-target-cpu={cpu}")
        iree.flags.parse_flags(
            f"--task_topology_group_count={threads}", f"--task_worker_stack_size={8 << 20}"
        )
        self.instance = iree.VmInstance()
        self.device = iree.get_driver("local-task").create_default_device(allocators=["caching"])

    @staticmethod
    def text_of(module: Any, inputs: Sequence[Tensor], dynamic: Sequence[tuple[int, int]]) -> str:
        """What torch-mlir makes of a module, or else a comment that says why it made nothing."""
        from torch_mlir import fx  # takes seconds to import
        from torch_mlir.extras.fx_decomp_util import get_decomposition_table

        shapes = torch.export.ShapesCollection()
        for position, tensor in enumerate(inputs):
            axes = [axis for at, axis in dynamic if at == position]
            shapes[tensor] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        with torch.no_grad():
            program = torch.export.export(module, tuple(inputs), dynamic_shapes=shapes)
            program = program.run_decompositions(get_decomposition_table())
            program.state_dict.update(program.constants)  # where torch-mlir looks for buffers
            try:
                kind = "linalg-on-tensors"
                return str(fx.export_and_import(program, output_type=kind, decomposition_table={}))
            except Exception as error:
                return f"{NO_MLIR}{' '.join(str(error).split())[:120]}\n"

    def runners(self, name: str, workload: Workload) -> Iterator[Runner | Refusal]:
        if workload.expression is None:
            return
        program = workload.files.get(self.name, program_of(name))
        with program.open() as text:
            if (first := text.readline()).startswith(NO_MLIR):
                yield Refusal("torch-mlir", first.removeprefix(NO_MLIR).strip())
                return
        arguments = iree.VmVariantList(len(workload.inputs))
        for array in workload.inputs:
            memory = iree.MemoryType.DEVICE_LOCAL | iree.MemoryType.HOST_VISIBLE
            buffer = self.device.allocator.import_host_allocation(
                bytes_of(array), memory, iree.BufferUsage.DEFAULT
            )
            element = IREE_TYPES[array.dtype.name]
            arguments.push_ref(iree.HalBufferView(buffer, array.shape, element))

        def call(context: Any, function: Any) -> Any:
            results = iree.VmVariantList(len(workload.results))
            context.invoke(function, arguments, results)
            return results

        def read(results: Any) -> list[Array]:
            arrays = []
            for i, result in enumerate(workload.results):
                view = results.get_as_object(i, iree.HalBufferView)
                data = view.map().asarray([view.byte_length], np.dtype(np.uint8)).copy()
                arrays.append(data.view(result.dtype).reshape(view.shape))
            return arrays

        compiler = Path(sys.executable).with_name("iree-compile")
        has_products = workload.flops or workload.is_model
        for variant, flags in (IREE_PRODUCT_VARIANTS if has_products else IREE_VARIANTS).items():
            start = time.perf_counter()
            compiled = subprocess.run([compiler, program, *self.flags, *flags], capture_output=True)
            compile_ms = milliseconds_since(start)
            if compiled.returncode != 0:
                message = compiled.stderr.decode(errors="replace").partition("\n")[0]
                yield Refusal(variant, message.rpartition("error: ")[2][:120])
                continue
            module = iree.VmModule.copy_buffer(self.instance, compiled.stdout)
            hal = iree.create_hal_module(self.instance, self.device)
            context = iree.VmContext(self.instance, [hal, module])
            function = module.lookup_function("main" if workload.files else name)
            bound = functools.partial(call, context, function)
            yield Runner(variant, bound, read, compile_ms)


def to_torch(array: Array) -> Tensor:
    """Shares the memory. It goes by way of bytes because PyTorch does not know ml_dtypes."""
    dtype = getattr(torch, array.dtype.name)
    return torch.from_numpy(bytes_of(array)).view(dtype).reshape(array.shape)


def from_torch(results: Tensor | tuple[Tensor, ...]) -> list[Array]:
    return [
        tensor.reshape(-1)
        .view(torch.uint8)
        .numpy()
        .view(str(tensor.dtype).removeprefix("torch."))
        .reshape(tensor.shape)
        for tensor in (results if isinstance(results, tuple) else [results])
    ]


class TorchEager:
    name = "PyTorch"

    def __init__(self, threads: int) -> None:
        torch.set_num_threads(threads)

    def runners(self, name: str, workload: Workload) -> Iterator[Runner]:
        if workload.expression is None:
            return
        inputs = [to_torch(array) for array in workload.inputs]
        yield Runner("plain", functools.partial(workload.expression, *inputs), from_torch)
        for function in workload.in_place:
            outputs = [to_torch(array) for array in result_buffers(workload)]
            yield Runner("in place", functools.partial(function, *inputs, *outputs), from_torch)


class TorchCompile:
    name = "torch.compile"

    def __init__(self, threads: int) -> None:
        from torch._inductor.cpu_vec_isa import pick_vec_isa  # takes seconds to import

        torch.set_num_threads(threads)
        # When a test program for an instruction set fails to build or load, Inductor falls back
        # to a narrower one, or to scalar code, and says nothing.
        capability = torch.backends.cpu.get_cpu_capability()
        needed_bits = {"AVX512": 512, "AVX2": 256}.get(capability, 128)
        isa = pick_vec_isa()
        if not isa or isa.bit_width() < needed_bits:
            sys.exit(
                f"race: torch.compile chose {isa} on a CPU with {capability}, so its times would "
                "mean nothing. Its probe needs a working g++ and Python's headers."
            )
        # The first compilation also imports the compiler and precompiles its headers.
        torch.compile(lambda x: x.exp().sum())(torch.ones(1 << 16))

    def runners(self, name: str, workload: Workload) -> Iterator[Runner]:
        if workload.expression is None:
            return
        compiled = torch.compile(workload.expression, fullgraph=True, dynamic=False)
        call = functools.partial(compiled, *[to_torch(array) for array in workload.inputs])
        start = time.perf_counter()
        call()
        yield Runner("static shapes", call, from_torch, milliseconds_since(start))
