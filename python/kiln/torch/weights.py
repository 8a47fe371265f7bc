"""Keeps the packed copies of weights for as long as the originals are unchanged.

A tensor's version counter misses a write through `.data`. So a weight's memory is marked
copy-on-write instead. No one shares it, so nothing is ever copied, but PyTorch clears the mark
whenever it hands out a writable address.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

import kiln

Tensor = Any  # a torch.Tensor

_marks: "weakref.WeakKeyDictionary[Any, object]" = weakref.WeakKeyDictionary()  # by storage


def can_watch(weight: Tensor) -> bool:
    """Whether no one else can hold a writable address of it already.

    That rules out memory that PyTorch does not own or has shown to NumPy, which it would refuse to
    resize, and memory of which there is another view, as there is for DLPack.
    """
    storage = weight.untyped_storage()
    return bool(
        storage.resizable()
        and (weight.is_cuda or not storage.is_shared())
        and torch._C._storage_Use_Count(storage._cdata) == 2  # the tensor's, and this one
        and (weight.requires_grad or weight._use_count() == 1)
    )


def _stamp(weight: Tensor) -> object | None:
    """It stays equal only while the weight is not written to."""
    if not torch._C._is_cow_tensor(weight):
        return None
    version = None if weight.is_inference() else weight._version
    return _marks.get(weight.untyped_storage()), version, weight.const_data_ptr(), weight.shape


def watch(weight: Tensor) -> object:
    if not torch._C._is_cow_tensor(weight) or weight.untyped_storage() not in _marks:
        torch._lazy_clone(weight.detach())
        _marks[weight.untyped_storage()] = object()
    return _stamp(weight)


@dataclass
class Binding:
    """A function with one set of weights, as they were."""

    function: kiln.Function
    stamps: list[object]
    calls: int = 0
    follows_a_brief_one: bool = False

    def changed(self, weights: Sequence[Tensor]) -> list[int]:
        return [k for k, weight in enumerate(weights) if _stamp(weight) != self.stamps[k]]
