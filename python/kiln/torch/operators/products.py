"""Matrix products and distances."""

import math

import kiln
from kiln import Index, Tensor
from kiln.torch.dtypes import Value, as_operand, held_type, is_number, wide_type, widen
from kiln.torch.errors import UnsupportedError
from kiln.torch.lowering import Site, lowers
from kiln.torch.operators.axes import aten
from kiln.torch.operators.reductions import reduce_axes


@lowers(aten.mm, aten.bmm, aten.mv, aten.dot, aten._int_mm)
def _product(at: Site, a: Tensor, b: Tensor) -> Tensor:
    return kiln.matmul(a, b, wide_type(held_type(at.dtype)))


def _scale_and_add(at: Site, addend: Tensor, product: Tensor, beta: Value, alpha: Value) -> Value:
    def scaled(x: Value, factor: Value) -> Value:
        return x if is_number(factor) and factor == 1 else x * as_operand(factor, at.dtype)

    if is_number(beta) and beta == 0:  # even a NaN in the addend is then ignored
        return scaled(product, alpha)
    return scaled(product, alpha) + scaled(as_operand(addend, at.dtype), beta)


@lowers(aten.addmm.default, aten.addmv.default, aten.baddbmm.default)
def _add_product(at: Site, x: Tensor, a: Tensor, b: Tensor, beta: Value, alpha: Value) -> Value:
    return _scale_and_add(at, x, _product(at, a, b), beta, alpha)


@lowers(aten.addbmm.default)
def _add_products(at: Site, x: Tensor, a: Tensor, b: Tensor, beta: Value, alpha: Value) -> Value:
    return _scale_and_add(at, x, kiln.einsum("bmk,bkn->mn", [a, b], widen(a).type), beta, alpha)


@lowers(aten._grouped_mm.default, "transformers.grouped_mm_fallback.default")
def _grouped_product(at: Site, x: Tensor, matrices: Tensor, ends: Tensor | None) -> Tensor:
    """Each run of rows has its own matrix. Only the matrices of runs with rows are read."""
    if ends is None:
        return _product(at, x, matrices)
    if x.rank != 2 or matrices.rank != 3:
        raise UnsupportedError("kiln groups only the rows of the left operand")
    rows, depth = x.shape
    columns = matrices.size(2)

    def step(group: Index, state: list[Tensor]) -> list[Tensor]:
        def bound(k: Index) -> Index:
            size = at.builder.size_from(ends.at_or([k], 0))
            return kiln.minimum(kiln.maximum(size, 0), rows)

        first = bound(group - 1)
        count = kiln.maximum(bound(group) - first, 0)
        product = kiln.matmul(
            kiln.generic([count, depth], lambda i, k: x[first + i, k]),
            kiln.generic([depth, columns], lambda k, j: matrices[group, k, j]),
        )
        return [
            kiln.scatter(
                state[0], product.shape, lambda i, j: (first + i, j), lambda old, *i: product[i]
            )
        ]

    return kiln.for_loop(matrices.size(0), [kiln.fill([rows, columns], 0, x.type)], step)[0]


def norm_of_rows(x: Tensor, p: float) -> Value:
    if p == 0:
        return reduce_axes("add", kiln.cast(x != 0, x.type), -1)
    if p == math.inf:
        return kiln.maximum(reduce_axes("maximum", abs(x), -1), 0)
    if p == 1:
        return reduce_axes("add", abs(x), -1)
    if p == 2:
        return kiln.sqrt(reduce_axes("add", x * x, -1))
    return kiln.pow(reduce_axes("add", kiln.pow(abs(x), p), -1), 1 / p)


@lowers(aten._cdist_forward)
def _distances(at: Site, a: Tensor, b: Tensor, p: float) -> Value:
    return norm_of_rows(kiln.ops.unsqueeze(widen(a), [-2]) - kiln.ops.unsqueeze(widen(b), [-3]), p)


@lowers(aten._pdist_forward)
def _pairwise_distances(at: Site, x: Tensor, p: float) -> Tensor:
    distances, rows = _distances(at, x, x, p), x.size(0)
    return kiln.scatter(
        kiln.fill(at.shape, 0, distances.type),
        [rows, rows],
        lambda i, j: [kiln.select(i < j, i * rows - i * (i + 1) // 2 + j - i - 1, -1)],
        lambda old, i, j: distances[i, j],
        skip=True,
    )
