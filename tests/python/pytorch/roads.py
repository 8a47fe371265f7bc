"""The two ways from a PyTorch function to kiln."""

import torch
from torch.utils._pytree import tree_leaves

import kiln
from layers import module_of


def compiled(function, **options):
    return torch.compile(
        function, backend="kiln", fullgraph=True, options={"fallback": False, **options}
    )


def exported(function, inputs, dynamic=(), target="cpu"):
    main = kiln.compile(kiln.torch.export(module_of(function), inputs, dynamic), target)
    return lambda *tensors: [torch.from_dlpack(x) for x in main.function("main")(*tensors)]


def assert_same(got, wanted, tolerance=1e-4):
    torch.testing.assert_close(
        tree_leaves(got), tree_leaves(wanted), rtol=tolerance, atol=tolerance, equal_nan=True
    )
