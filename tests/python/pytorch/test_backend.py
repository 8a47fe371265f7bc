"""What torch.compile asks of a back end, besides the right values."""

import copy
import multiprocessing
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import kiln
from kiln.torch.kernels import Kernels
from roads import assert_same, compiled


@pytest.fixture
def calls(monkeypatch):
    """How often kiln has compiled, and how often it has packed weights."""
    counts = {"_compile": 0, "_bind": 0}

    def counted(name, method):
        def call(*arguments):
            counts[name] += 1
            return method(*arguments)

        return call

    for name in counts:
        monkeypatch.setattr(Kernels, name, counted(name, getattr(Kernels, name)))
    return counts


def test_needs_no_import():
    code = "import torch; print(torch.compile(lambda x: x + 1, backend='kiln')(torch.ones(1)))"
    assert "[2.]" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_one_compilation_serves_every_size(calls):
    def function(x, n):
        return x.flatten()[: n * 2].sum() + x[:, 1:] * x.shape[0] ** 0.5, x.shape[1] // 2

    fast = torch.compile(function, backend="kiln", dynamic=True, options={"fallback": False})
    for rows, columns, n in ((4, 7, 3), (9, 5, 6), (30, 33, 2)):
        x = torch.randn(rows, columns)
        assert_same(fast(x, n), function(x, n))
    assert calls["_compile"] == 1


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(2, 0, 1),
        lambda x: x[1:, ::2, 1:-1],
        lambda x: x[0, 0].expand(3, 2, -1),
        lambda x: x.flatten().unfold(0, 5, 2)[None],
        lambda x: x._neg_view(),
    ],
)
def test_strided_inputs(view, dynamic):
    def function(x):
        return x * 2, x.sum(1) @ x[0].T

    x = view(torch.randn(4, 6, 8))
    got = torch.compile(function, backend="kiln", dynamic=dynamic)(x)
    assert_same(got, function(x))
    assert got[0].stride() == function(x)[0].stride()


def test_results_alias_as_in_eager():
    def function(x):
        y = x + 1
        return x[1:].T, y, y[0], x.as_strided((2, 2), (1, 2), 1)

    x = torch.zeros(3, 4)
    of_input, y, of_result, strided = compiled(function)(x)
    x += torch.arange(12).view(3, 4)
    y += 1
    assert_same([of_input, of_result, strided], [x[1:].T, torch.full((4,), 2.0), function(x)[3]])


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::2, 1:]])
def test_changed_inputs(view):
    def function(x, y, at):
        old = x * 1
        x.index_copy_(0, at, y[:1])
        y[1:, 0] += old[1:, 1]
        return old

    memory = [torch.randn(6, 6), torch.randn(6, 6)]
    same = copy.deepcopy(memory)
    at = torch.tensor([2])
    assert_same(compiled(function)(*map(view, memory), at), function(*map(view, same), at))
    assert_same(memory, same)
    assert memory[0]._version > 0


def test_an_input_may_overlap_a_changed_one():
    def function(x, y):
        x += y.flip(0) * 2

    fast, memory = compiled(function), torch.arange(9.0)
    fast(torch.ones(6), torch.ones(6))
    same = memory.clone()
    fast(memory[:6], memory[3:])
    function(same[:6], same[3:])
    assert_same(memory, same)


def test_a_checkpoint_draws_the_same_mask_again():
    def function(x):
        return checkpoint(lambda y: torch.dropout(y.T, 0.5, True) * y, x, use_reentrant=False)

    x, gradients = torch.randn(6, 6, requires_grad=True), []
    for each in (function, torch.compile(function, backend="kiln", mode="max-autotune")):
        torch.manual_seed(3)
        gradients.append(torch.autograd.grad(each(x).sum(), x))
    assert_same(*gradients)


def test_a_long_chain_of_views():
    def function(x):
        y = x + 1
        for _ in range(600):
            y = y.T
        return y * 2

    assert_same(compiled(function)(torch.eye(2, 3)), function(torch.eye(2, 3)))


def test_changed_buffers():
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3))
    twin = copy.deepcopy(model)
    fast = compiled(twin)
    for x in torch.randn(3, 4, 2, 6, 6):
        assert_same(fast(x), model(x))
    assert_same(twin.state_dict(), model.state_dict())


def replace_data(layer):
    layer.weight.data = torch.randn(8, 8)


def replace_parameter(layer):
    layer.weight = nn.Parameter(torch.randn(8, 8))


def step_optimizer(layer):
    layer.weight.grad = torch.ones(8, 8)
    torch.optim.Adam([layer.weight], lr=1, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.mul_(2),
        lambda layer: layer.weight.data[3, 3].add_(1),
        lambda layer: layer.weight.detach().numpy().fill(1),
        lambda layer: np.from_dlpack(layer.weight.detach()).fill(1),
        lambda layer: layer.load_state_dict(nn.Linear(8, 8).state_dict()),
        lambda layer: torch.utils.swap_tensors(layer.bias, nn.Parameter(torch.ones(8))),
        replace_data,
        replace_parameter,
        step_optimizer,
    ],
)
@torch.no_grad()
def test_weights_are_packed_once_and_never_stale(change, calls):
    layer, x = nn.Linear(8, 8), torch.randn(5, 8)
    fast = compiled(layer)
    for _ in range(3):
        assert_same(fast(x), layer(x))
    assert calls["_bind"] == 1
    change(layer)
    assert_same(fast(x), layer(x))


@pytest.mark.parametrize("share", [lambda x: x.numpy(), np.from_dlpack])
@pytest.mark.parametrize("has_gradient", [False, True])
@torch.no_grad()
def test_a_weight_that_was_shared_earlier_is_never_stale(share, has_gradient):
    layer, x = nn.Linear(8, 8).requires_grad_(has_gradient), torch.randn(5, 8)
    array, fast = share(layer.weight.detach() if has_gradient else layer.weight), compiled(layer)
    for _ in range(3):
        array += 1
        assert_same(fast(x), layer(x))


@torch.no_grad()
def test_a_change_reaches_every_graph_that_holds_the_weight():
    layer, x = nn.Linear(8, 8), torch.randn(5, 8)
    graphs = [compiled(lambda: layer(x)), compiled(lambda: layer(x) + 0)]
    for _ in range(2):
        assert_same([graph() for graph in graphs], [layer(x)] * 2)
        layer.weight.data.add_(1)


@torch.no_grad()
def test_a_weight_that_keeps_changing_is_no_longer_packed(calls):
    layer, x = nn.Linear(8, 8), torch.randn(5, 8)
    fast = compiled(layer)
    for _ in range(10):
        layer.weight.data.add_(1)
        assert_same(fast(x), layer(x))
    assert calls == {"_compile": 2, "_bind": 3}


@torch.no_grad()
def test_equal_layers_share_their_code(calls):
    layers, x = [nn.Linear(8, 8) for _ in range(3)], torch.randn(5, 8)
    fast = compiled(lambda layer: layer(x))
    for layer in layers * 4:
        assert_same(fast(layer), layer(x))
    assert calls == {"_compile": 1, "_bind": 3}


def with_gaps(x):
    y = torch.linalg.inv(x @ x.T + 1 + torch.eye(len(x))).tanh()
    z = torch.fft.rfft(y).abs()
    return z[z > 0.1].sum() + y, torch.mode(z.round()).values * y.shape[0]


@pytest.mark.parametrize("dynamic", [False, True])
def test_other_operators_run_in_pytorch_and_are_listed(dynamic):
    x = torch.randn(5, 4)
    assert_same(torch.compile(with_gaps, backend="kiln", dynamic=dynamic)(x), with_gaps(x))
    assert {"aten.linalg_inv_ex.default", "aten._fft_r2c.default"} < kiln.torch.fallbacks().keys()


def test_without_fallback_the_error_names_the_operator():
    with pytest.raises(Exception, match=r"aten\.linalg_inv_ex"):
        compiled(with_gaps)(torch.randn(5, 4))


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="no option 'fall_back'"):
        compiled(torch.exp, fall_back=True)(torch.ones(1))


def test_ties_are_ordered_as_in_eager_or_refused():
    def best(x):
        return x.topk(3).indices, x.kthvalue(2).indices

    distinct, tied = torch.randperm(20).bfloat16(), torch.randint(3, (20,)).bfloat16()
    assert_same(torch.compile(best, backend="kiln")(tied), best(tied))
    assert_same(compiled(best)(distinct), best(distinct))
    with pytest.raises(kiln.Error, match="tie"):
        compiled(best)(tied)


def test_random_numbers_are_eager_modes():
    def function(x):
        return nn.functional.dropout(x + torch.randn(40, 40), 0.3) * torch.rand_like(x)

    results = []
    for each in (function, torch.compile(function, backend="kiln")):
        torch.manual_seed(3)
        results.append(each(torch.ones(40, 40)))
    assert_same(*results)


def test_kilns_own_random_numbers_follow_the_seed():
    fast, x = (
        compiled(lambda x: (torch.dropout(x, 0.25, True), torch.randn_like(x))),
        torch.ones(40_000),
    )
    torch.manual_seed(3)
    (kept, normal), (other, _) = fast(x), fast(x)
    torch.manual_seed(3)
    assert torch.equal(fast(x)[0], kept)
    assert not torch.equal(other, kept)
    assert_same(
        [(kept == 0).float().mean(), kept.mean(), normal.std()], [*torch.tensor([0.25, 1, 1])], 0.02
    )


def thread_names():
    return [path.read_text().strip() for path in Path("/proc/self/task").glob("*/comm")]


def test_kernels_run_on_pytorchs_threads():
    x = torch.randn(512, 512)
    fast, before = compiled(lambda x: x @ x), thread_names().count("kiln")
    assert_same(fast(x), x @ x, 1e-3)
    assert thread_names().count("kiln") == before


def test_a_forked_child_can_call():
    x, fast = torch.randn(512, 512), compiled(lambda x: (x @ x).sum())
    wanted = fast(x).item()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(fast(x).item() != wanted)
    )
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
