"""Makes a trace record what the user's code assumes about sizes of 0 and 1.

By default PyTorch assumes that no dynamic size is either, and records nothing. Told to record it,
it also records the questions that its own operators ask in order to choose a layout or a kernel.
Those change no value, but would have a program refuse a batch of 1.
"""

import contextlib
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental import recording, sym_node, symbolic_shapes

from kiln.torch.sizes import Expression

_TORCH = Path(torch.__file__).parent
_SYMBOLS = {__file__, *(each.__file__ for each in (torch, recording, sym_node, symbolic_shapes))}


def _is_about_small_sizes(question: Expression) -> bool:
    """Whether it has one answer for all sizes from 2 on."""
    larger = {
        symbol: sympy.Dummy(integer=True, nonnegative=True) + 2
        for symbol in question.free_symbols
        if symbol.is_nonnegative
    }
    return question.xreplace(larger) in (sympy.true, sympy.false)


def _asker() -> tuple[str, int]:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename in _SYMBOLS:
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


@contextlib.contextmanager
def guarding_small_sizes() -> Iterator[dict[Expression, tuple[str, int]]]:
    """Gives the file and the line that each guard comes from."""
    usual, places = symbolic_shapes.ShapeEnv.evaluate_expr, {}

    def evaluate(self: Any, question: Expression, *arguments: Any, **options: Any) -> Any:
        place, known = _asker(), len(self.guards)
        is_idle = Path(place[0]).is_relative_to(_TORCH) and _is_about_small_sizes(question)
        with self.suppress_guards() if is_idle else contextlib.nullcontext():
            answer = usual(self, question, *arguments, **options)
        places.update({guard.expr: place for guard in self.guards[known:]})
        return answer

    with (
        shape_config.patch(backed_size_oblivious=True),
        mock.patch.object(symbolic_shapes.ShapeEnv, "evaluate_expr", evaluate),
    ):
        yield places
