"""Makes a trace record what the user's code assumes about sizes of 0 and 1.

By default PyTorch assumes that no dynamic size is either, and records nothing. Told to record it,
it also records the questions that its own operators ask in order to choose a layout or a kernel.
Those change no value, but would have a program refuse a batch of 1.
"""

import contextlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from traceback import FrameSummary
from typing import Any
from unittest import mock

import sympy
import torch
from torch._subclasses import FakeTensor
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental import recording, sym_node, symbolic_shapes
from torch.utils._sympy.symbol import make_symbol

from kiln.torch.sizes import Expression

_TORCH = Path(torch.__file__).parent
_SYMBOLS = {__file__, *(each.__file__ for each in (torch, recording, sym_node, symbolic_shapes))}


def _is_about_layout(question: Expression, frames: list[FrameSummary]) -> bool:
    """`frames` run from the question to whoever asks it."""
    asker = Path(frames[-1].filename)
    is_a_check = any(frame.name == "expect_true" for frame in frames)
    if is_a_check or not asker.is_relative_to(_TORCH):
        return False
    # An inequality may decide a shape, as that of a slice. A convolution's picks a kernel.
    is_convolution = frames[-1].name == "conv"
    if not is_convolution and question.has(sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge):
        return False
    larger = {
        symbol: sympy.Dummy(integer=True, nonnegative=True) + 2
        for symbol in question.free_symbols
        if symbol.is_nonnegative
    }
    return question.xreplace(larger) in (sympy.true, sympy.false)


def _frames_to_asker() -> list[FrameSummary]:
    """Real frames would put their tensors in a cycle, and the tracer would lose track of them."""
    frames, frame = [], inspect.currentframe()
    while frame:
        code = frame.f_code
        frames.append(
            FrameSummary(code.co_filename, frame.f_lineno, code.co_name, lookup_line=False)
        )
        frame = frame.f_back if code.co_filename in _SYMBOLS else None
    return frames


def _make_symbol(*arguments: Any, **assumptions: Any) -> Expression:
    """SymPy would decide `size > 0` for a positive symbol, before any guard could see it."""
    if assumptions.get("positive"):
        assumptions |= {"positive": None, "nonnegative": True}
    return make_symbol(*arguments, **assumptions)


def _length(items: Any, usual: Any = len) -> Any:
    """Python's own would fix a tensor's first axis at the example's size."""
    is_traced = isinstance(items, FakeTensor) and items.dim() > 0
    return items.shape[0] if is_traced else usual(items)


@contextlib.contextmanager
def guarding_small_sizes() -> Iterator[dict[Expression, tuple[str, int]]]:
    """Gives the file and the line that each guard comes from."""
    usual, places = symbolic_shapes.ShapeEnv.evaluate_expr, {}

    def evaluate(self: Any, question: Expression, *arguments: Any, **options: Any) -> Any:
        frames, known = _frames_to_asker(), len(self.guards)
        place = frames[-1].filename, frames[-1].lineno or 0
        is_idle = _is_about_layout(question, frames)
        with self.suppress_guards() if is_idle else contextlib.nullcontext():
            answer = usual(self, question, *arguments, **options)
        places.update({guard.expr: place for guard in self.guards[known:]})
        return answer

    with (
        shape_config.patch(backed_size_oblivious=True),
        mock.patch("builtins.len", _length),
        mock.patch.object(symbolic_shapes, "make_symbol", _make_symbol),
        mock.patch.object(symbolic_shapes.ShapeEnv, "evaluate_expr", evaluate),
    ):
        yield places
