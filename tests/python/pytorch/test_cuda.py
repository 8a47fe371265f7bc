"""CUDA tensors, on the double of the driver.

PyTorch cannot start on that double. So graphs are traced on fake CUDA tensors, and called on
stand-ins whose memory is the double's.
"""

import contextlib
import ctypes
import multiprocessing
import os
import tempfile
import types
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import kiln
from kiln.torch.decompositions import decompositions
from kiln.torch.partition import Partition
from roads import assert_same

MACHINE = os.environ.get("KILN_FAKE_MACHINE")
STREAM = ctypes.c_void_p(0x5720)


class OnGpu(torch.Tensor):
    is_cpu = False

    def get_device(self):
        return 0


class Machine:
    def __init__(self):
        assert (
            not torch.cuda.is_available()
        )  # which PyTorch remembers, and so leaves the double alone
        self.library = ctypes.CDLL(str(Path(MACHINE).resolve()))
        self.library.fake_start()
        self.real_compile = kiln.compile

    def empty(self, shape, dtype, device):
        assert device == torch.device("cuda", 0)
        address, size = ctypes.c_void_p(), torch.Size(shape).numel() * dtype.itemsize
        assert self.library.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0
        memory = (ctypes.c_char * size).from_address(address.value)
        return torch.frombuffer(memory, dtype=dtype).view(shape).as_subclass(OnGpu)

    def copy(self, direction, target, source):
        addresses = (ctypes.c_void_p(x.data_ptr()) for x in (target, source))
        copy = getattr(self.library, f"cuMemcpy{direction}Async_v2")
        assert copy(*addresses, ctypes.c_size_t(source.nbytes), STREAM) == 0
        assert self.library.cuStreamSynchronize(STREAM) == 0
        return target

    def fetch(self, x):
        return self.copy("DtoH", torch.empty(x.shape, dtype=x.dtype), x)

    def compile(self, program, target, **options):
        assert target == "cuda"
        saved = []
        with tempfile.TemporaryDirectory() as folder:
            for each in ("cuda:sm_90", "sim:sm_90"):
                kiln.compile_to_file(program, Path(folder, "module"), target=each, **options)
                saved += [data := Path(folder, "module").read_bytes(), ctypes.c_size_t(len(data))]
        self.library.fake_accept(*saved)
        return self.real_compile(program, target, **options)

    def call(self, function, *inputs):
        with FakeTensorMode():
            fakes = [torch.empty(x.shape, dtype=x.dtype, device="cuda:0") for x in inputs]
            graph = make_fx(function, decompositions())(*fakes)
        kernels = Partition(graph, (), may_fall_back=False, options={}).rewrite()
        moved = [
            self.copy("HtoD", self.empty(x.shape, x.dtype, fakes[0].device), x) for x in inputs
        ]
        with (
            mock.patch("kiln.compile", self.compile),
            mock.patch("torch.empty", self.empty),
            mock.patch("torch.cuda.device", contextlib.nullcontext),
            mock.patch("torch.cuda.is_current_stream_capturing", lambda: False),
            mock.patch(
                "torch.cuda.current_stream",
                lambda _: types.SimpleNamespace(cuda_stream=STREAM.value),
            ),
        ):
            return kernels(*moved)


def run_on_the_double():
    machine, x, w = Machine(), torch.randn(8, 16), torch.randn(16, 16)

    def layer(x, w):
        return torch.softmax(x @ w, 1) * torch.arange(16, device=x.device)

    result = machine.call(layer, x, w)
    assert machine.library.fake_queued(STREAM) > 0, "the call waited, or took another stream"
    assert_same(machine.fetch(result), layer(x, w))

    def rows(x, chosen):
        return x.index_select(0, chosen)

    assert_same(machine.fetch(machine.call(rows, x, torch.tensor([7, 0]))), x[[7, 0]])
    with pytest.raises(kiln.Error, match="the index is 8"):
        machine.call(rows, x, torch.tensor([8, 0]))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the process has a real driver")
@pytest.mark.skipif(not MACHINE, reason="KILN_FAKE_MACHINE does not name the driver's double")
def test_kernels_are_queued_on_pytorchs_stream():
    child = multiprocessing.get_context("spawn").Process(target=run_on_the_double)
    child.start()
    child.join()
    assert child.exitcode == 0
