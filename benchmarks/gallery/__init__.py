"""Programs outside the suite, written in PyTorch. Importing a file registers its programs."""

from . import batches, fusions, memory, mixed, products, steps, types  # noqa: F401
from .program import PROGRAMS, Program, cells, is_integer, of_roofline, table

__all__ = ["PROGRAMS", "Program", "cells", "is_integer", "of_roofline", "table"]
