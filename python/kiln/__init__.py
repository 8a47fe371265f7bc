"""A tensor compiler. docs/python.md is the manual."""

import importlib as _importlib

from ._core import *  # noqa: F403
from ._core import __version__ as __version__

# isort: split
from ._aliases import ArrayLike as ArrayLike
from ._aliases import Operand as Operand
from ._aliases import Size as Size
from ._aliases import SupportsDLPack as SupportsDLPack


def __getattr__(name: str) -> object:
    if name == "torch":  # it imports PyTorch, which is optional and slow to load
        return _importlib.import_module("kiln.torch")
    raise AttributeError(f"module 'kiln' has no attribute '{name}'")
