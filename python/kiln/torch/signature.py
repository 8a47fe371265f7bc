"""How PyTorch's tensors and numbers become the inputs of a program, and its outputs tensors."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch

import kiln
from kiln.torch.dtypes import STORED, DType
from kiln.torch.layout import inverse

Tensor = Any  # a torch.Tensor


def view_of(tensor: Tensor, address: int, shape: Any) -> kiln.View:
    if tensor.is_cpu:
        return kiln.View(address, STORED[tensor.dtype], shape)
    return kiln.View(address, STORED[tensor.dtype], shape, (gpu_vendor(), tensor.get_device()))


def span_of(tensor: Tensor) -> int:
    """How many elements lie between its first and its last, those included."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return int(sum((size - 1) * stride for size, stride in steps) + 1 if tensor.numel() else 0)


def gpu_vendor() -> str:
    return "hip" if torch.version.hip else "cuda"


class Argument(Protocol):
    def add_views(self, value: Any, views: list[kiln.View], alive: list[Any]) -> None:
        """`alive` keeps what the views point to until the call is over."""


@dataclass
class Dense:
    """A tensor that fills its memory, with its axes in `order` unless that is None."""

    name: str
    order: list[int] | None
    is_updated: bool = False

    def add_views(self, value: Tensor, views: list[kiln.View], alive: list[Any]) -> None:
        if self.order:
            value = value.permute(self.order)
        if not value.is_contiguous() or value.is_neg():
            if self.is_updated:
                raise RuntimeError(f"'{self.name}' does not have the strides that were traced")
            value = value.resolve_neg().contiguous()
            alive.append(value)
        # Asking for a writable address is what tells a watcher of weights about a change.
        address = value.data_ptr() if self.is_updated else value.const_data_ptr()
        views.append(view_of(value, address, value.shape))


@dataclass
class Strided:
    """Any other tensor: the span of memory that it lies in, and then its unknown strides."""

    strides: list[int | None]

    def add_views(self, value: Tensor, views: list[kiln.View], alive: list[Any]) -> None:
        value = value.resolve_neg() if value.is_neg() else value
        steps = list(zip(value.shape, value.stride(), self.strides, strict=True))
        if any(size > 1 and traced not in (None, stride) for size, stride, traced in steps):
            value = self._laid_out_as_traced(value)
            steps = list(zip(value.shape, value.stride(), self.strides, strict=True))
        alive.append(value)
        views.append(view_of(value, value.const_data_ptr(), (span_of(value),)))
        views += [size_carrier(stride) for _, stride, traced in steps if traced is None]

    def _laid_out_as_traced(self, value: Tensor) -> Tensor:
        strides = list(self.strides)
        for axis in (axis for axis, stride in enumerate(strides) if stride is None):
            strides[axis] = 1 + sum(n * (k or 0) for n, k in zip(value.shape, strides, strict=True))
        copy = value.new_empty_strided(value.shape, strides)
        once = tuple(slice(1 if stride == 0 else None) for stride in strides)
        copy[once] = value[once]
        return copy


def size_carrier(size: int) -> kiln.View:
    """A dimension needs an input that has it as an axis. This one has no elements."""
    return kiln.View(0, kiln.i8, (0, size))


class Size:
    def add_views(self, value: int, views: list[kiln.View], alive: list[Any]) -> None:
        views.append(size_carrier(value))


@dataclass
class Number:
    dtype: DType

    def add_views(self, value: float, views: list[kiln.View], alive: list[Any]) -> None:
        alive.append(torch.tensor(value, dtype=self.dtype, device="cpu"))
        views.append(view_of(alive[-1], alive[-1].data_ptr(), ()))


class Result:
    """A new tensor, with its axes in `order` in memory unless that is None."""

    def __init__(self, dtype: DType, device: Any, order: list[int] | None) -> None:
        self._options = {"dtype": dtype, "device": device}
        self._back = inverse(order) if order else None

    def allocate(self, shape: tuple[int, ...]) -> tuple[Tensor, kiln.View]:
        tensor = torch.empty(shape, **self._options)
        view = view_of(tensor, tensor.data_ptr(), shape)
        if self._back:
            # Autograd must not take it for a view.
            strides = tensor.stride()
            tensor.as_strided_([shape[k] for k in self._back], [strides[k] for k in self._back])
        return tensor, view
