"""The corners in which eager mode's result is easy to miss."""

# ruff: noqa: E501
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

import kiln
from roads import assert_same, compiled, exported

SPECIAL = tensor([nan, -inf, -2.5, -0.0, 0.0, 0.1, 1.0, 7.5, inf])
LARGE = tensor([-(2**63), -(2**53) - 1, -7, 0, 7, 2**53 + 1, 2**63 - 1])

# fmt: off
CORNERS = {
    "narrow floats compute in f32": (lambda x: [F.rms_norm(x, (3,)), x.var(1), x.norm(dim=1), x * 1e-6 * 1e6, x.softmax(1)], tensor([[400.0, 300, -2]]).half()),
    "narrow sums round once": (lambda x: [x.sum(), x.mean(), x.cumsum(0), x[:1].index_add(0, torch.zeros_like(x).long()[:256], x[:256])], torch.ones(3000).bfloat16()),
    "a long running sum": (lambda x: x.cumsum(0), torch.full((1_000_000,), 0.3)),
    "a long sum": (lambda x: [x.sum(), x.mean()], torch.full((20_000_000,), 0.1)),
    "numbers take the tensor's type in comparisons": (lambda x: [x == 0.1, x <= 0.1, x.half() == 0.1], SPECIAL),
    "NaN in limits": (lambda x: [x.clamp(-1, 1), x.clamp(min=x.flip(0)), x.relu(), x.sign(), x.fmax(x.flip(0))], SPECIAL),
    "NaN in orders": (lambda x: [x.argmax(), x.argmin(), *x.max(0), *x.sort(), x.median(), x.nanmedian(), *x.cummin(0)], SPECIAL.roll(3)),
    "float division": (lambda x: [f(x[:, None], x) for f in (torch.floor_divide, torch.fmod, torch.remainder, torch.pow, torch.hypot)], SPECIAL),
    "integer division": (lambda x: [x // 1000, x % -3, x.fmod(3), x.div(-3, rounding_mode="trunc"), x / 2], LARGE),
    "whole powers": (lambda x: [(10**x).long(), (x**x).long(), torch.logspace(0, 3.2, 4, 5, dtype=torch.int64), torch.linspace(0.9, 7.9, 5, dtype=torch.int32)], torch.arange(6.0).double()),
    "numbers are rounded before they are added": (lambda x: [x - 1001, 1001 - x, x + 0.001], tensor([1000.0]).bfloat16()),
    "resizing rounds its positions": (lambda x: [F.interpolate(x, size, factors, mode) for mode in ("bilinear", "bicubic") for size, factors in (((3, 1111), None), (None, (1.1, 0.37)))], torch.randn(1, 1, 7, 2000)),
    "nearest elements": (lambda x: [F.interpolate(x.double().view(1, 1, -1), 224), F.interpolate(x.double().view(1, 1, -1, 1), (224, 1)), F.interpolate(x.view(1, 1, 4, 10, 12), scale_factor=2.05), F.interpolate(x.view(1, 4, 10, 12), scale_factor=2.05)], torch.arange(480.0)),
    "NaN in windows": (lambda x: [*F.max_pool2d(x, 2, 1, return_indices=True), *F.adaptive_max_pool2d(x, 2, True)], tensor([[[nan, 1, 1], [2, nan, -inf], [2, 2, 1]]])),
    "negative places to fill": (lambda x: x.index_fill(0, tensor([1, -1]), 3), SPECIAL),
    "the median of nothing": (lambda x: x[x == 3].median(), SPECIAL),
    "shifts past the width": (lambda x: [x << 64, x >> 70, x.int() << 33, x.to(torch.uint8) >> 1], LARGE),
    "promotion": (lambda x: [x.int() + 0.5, x.bool() + x.bool(), x.to(torch.uint8) + x.to(torch.int8), x.half() * x[0].double(), x.bool().sum()], tensor([-3, 0, 100])),
    "constant rows": (lambda x: [F.layer_norm(x, (500,)), F.group_norm(x[None], 1), x.var(1)], torch.full((2, 500), 9876.543)),
    "shifts past the length": (lambda x: [x.roll(-23), x.roll(9), x[-20:3], x[5:2], x[::4]], SPECIAL),
    "no elements": (lambda x: [x.sum(0), x.mean(0), x.T @ x, torch.cat([x, x]), x.softmax(1)], torch.ones(0, 3)),
    "weighted and padded bags": (lambda x: [F.embedding_bag(tensor([0, 2, 2, 1]), x, tensor([0, 1, 1]), mode=mode, padding_idx=1) for mode in ("sum", "mean", "max")] + [F.embedding_bag(tensor([[0, 2]]), x, mode="sum", per_sample_weights=tensor([[2.0, -3]]))], torch.arange(6.0).view(3, 2)),
    "a row that sees no key": (lambda x: F.scaled_dot_product_attention(x, x, x, tensor([[True, False], [False, False]])), torch.arange(8.0).view(1, 1, 2, 4)),
}
# fmt: on

ROADS = {"compile": lambda f, inputs: compiled(f), "export": exported}
on_both_roads = pytest.mark.parametrize(
    "road", [ROADS["compile"], pytest.param(ROADS["export"], marks=pytest.mark.slow)], ids=ROADS
)


@on_both_roads
@pytest.mark.parametrize("name", CORNERS)
def test_corner(name, road):
    function, x = CORNERS[name]
    tolerance = {torch.float16: 2e-3, torch.bfloat16: 1e-2}.get(x.dtype, 1e-4)
    got, wanted = road(function, [x])(x), function(x)
    assert_same(got, wanted, tolerance)
    for a, b in zip(got, wanted, strict=True) if x is LARGE else ():
        assert torch.equal(a, b)


LOOKUPS = {
    "index": (lambda x, i: x[i], -5),
    "index_select": (lambda x, i: x.index_select(0, i), -1),
    "embedding": (lambda x, i: F.embedding(i, x), 4),
    "index_put": (lambda x, i: x.index_put([i], x[:2]), 4),
    "index_add": (lambda x, i: x.index_add(0, i, x[:2]), -1),
    "cross_entropy": (lambda x, i: F.cross_entropy(x.T, i), 4),
    "division": (lambda x, i: 6 // i, 0),
}


@on_both_roads
@pytest.mark.parametrize("name", LOOKUPS)
def test_raises_where_eager_does(name, road):
    function, bad = LOOKUPS[name]
    x, good = torch.randn(4, 2), tensor([3, 1])
    fast = road(function, [x, good])
    assert_same(fast(x, good), function(x, good))
    with pytest.raises((IndexError, RuntimeError)):
        function(x, tensor([1, bad]))
    with pytest.raises(kiln.Error, match=r"(test_results|layers)\.py:\d+"):
        fast(x, tensor([1, bad]))


def branch(x):
    return torch.cond(x.sum() > 0, lambda y: y.sin() @ y.T, lambda y: -y @ y.T, (x,))


def loop(x):
    def step(count, y):
        return count + 1, y * 1.5

    return torch.while_loop(lambda _, y: y.abs().max() < 100, step, (tensor(0), x))


def running(x):
    def step(state, row):
        return (state + row).tanh(), state * row

    return torch._higher_order_ops.scan(step, torch.zeros_like(x[0]), x)


@on_both_roads
@pytest.mark.parametrize("function", [branch, loop, running])
def test_control_flow(function, road):
    x = torch.rand(5, 3)
    fast = road(function, [x])
    for each in (x, -x / 50):
        assert_same(fast(each), function(each))
