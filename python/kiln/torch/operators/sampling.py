"""An image's values at the positions of a grid."""

import kiln
from kiln import Index, Tensor
from kiln.torch.dtypes import Value, widen
from kiln.torch.errors import UnsupportedError
from kiln.torch.lowering import Site, lowers
from kiln.torch.operators.axes import aten

_ZEROS, _BORDER, _REFLECTION = range(3)


def _keep_inside(position: Value, size: Index, padding: int, corners: bool) -> Value:
    if padding == _ZEROS:
        return position
    last = kiln.cast(size, position.type) - 1
    if padding == _REFLECTION:
        low, span = (0, last) if corners else (-0.5, last + 1)
        distance = abs(position - low)
        rest = kiln.fmod(distance, span)
        is_mirrored = kiln.fmod(kiln.floor(distance / span), 2) == 1
        position = kiln.select(span == 0, 0, kiln.select(is_mirrored, span - rest, rest) + low)
    return kiln.fmin(kiln.fmax(position, 0), last)


@lowers(aten.grid_sampler_2d, aten.grid_sampler_3d)
def _sample(at: Site, x: Tensor, grid: Tensor, mode: int, padding: int, corners: bool) -> Tensor:
    if mode == 2 and x.type.size < 4:
        raise UnsupportedError("PyTorch rounds each step of a narrow type's cubic weights")
    # As in eager mode, positions are computed in the grid's own type, however narrow.
    x, kind = widen(x), ("linear", "nearest", "cubic")[mode]

    def move_tap(tap: Value, size: Index) -> Value:
        return kiln.cast(_keep_inside(kiln.cast(tap, grid.type), size, padding, corners), kiln.i64)

    def element(image: Index, channel: Index, *place: Index) -> Value:
        position = []
        for axis, size in enumerate(x.shape[2:]):
            unit, length = (
                grid[(image, *place, len(place) - 1 - axis)] + 1,
                kiln.cast(size, grid.type),
            )
            at = unit / 2 * (length - 1) if corners else (unit * length - 1) / 2
            # A cubic filter moves each of its taps instead.
            position.append(at if kind == "cubic" else _keep_inside(at, size, padding, corners))
        place_tap = move_tap if kind == "cubic" else None
        return kiln.ops.interpolate(x, [image, channel], position, kind, place_tap)

    return kiln.generic(at.shape, element)
