"""The rules for ATen's operators. Importing a module registers its own."""

from kiln.torch.operators import (  # noqa: F401
    attention,
    control,
    convolution,
    creation,
    elementwise,
    indexing,
    normalization,
    ordering,
    pooling,
    products,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    special,
)
