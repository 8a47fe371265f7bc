"""The names that annotations use for what kiln's functions accept."""

from typing import Any, Protocol, TypeAlias

from kiln import Index, Scalar, Tensor, View


class SupportsDLPack(Protocol):
    """An array of NumPy, PyTorch or any other library that can share its memory."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


ArrayLike: TypeAlias = SupportsDLPack | View
Size: TypeAlias = Index | int
Operand: TypeAlias = Tensor | Scalar | Index | bool | int | float
