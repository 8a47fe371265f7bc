"""PyTorch's road into kiln. `torch.compile(backend="kiln")` needs no import of this."""

from kiln.torch.errors import UnsupportedError
from kiln.torch.exporter import export
from kiln.torch.partition import FALLBACKS as _FALLBACKS

__all__ = ["UnsupportedError", "export", "fallbacks"]


def fallbacks() -> dict[str, str]:
    """The operators that the graphs compiled so far leave to PyTorch, each with the reason."""
    return dict(_FALLBACKS)
