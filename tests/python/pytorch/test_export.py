"""What an exported program checks, changes and keeps."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import kiln
from layers import module_of
from roads import assert_same, exported


@pytest.mark.parametrize(
    ("function", "holds", "breaks"),
    [
        (lambda x: x * 2 if len(x) > 4 else x, 9, 4),
        (lambda x: x * 2 if x.shape[0] != 1 else x, 2, 1),
        (lambda x: x * 2 if x.shape[0] % 2 == 0 else x, 10, 7),
        (lambda x: x * 2 if x.shape[0] != 8 else x, 7, 8),
        (lambda x: x * 2 if x.shape[0] / 4 < 2.1 else x, 8, 9),
        (lambda x: x.view(-1, 3).sum(1), 12, 8),
        (lambda x: x[5], 7, 5),
        (lambda x: x * 2 if x.shape[0] else x.new_ones(1), 1, 0),
        (lambda x: nn.functional.pad(x, (-2, 1)), 2, 1),
        (lambda x: x.narrow(0, 1, 1), 2, 1),
        (lambda x: x.kthvalue(2).values, 2, 1),
        (lambda x: x.squeeze(), 2, 1),
        (lambda x: (y := x.repeat(2, 1).T.reshape(-1)) * (2 if x.shape[0] > 1 else 3) + y, 2, 1),
    ],
)
def test_a_call_checks_what_the_trace_assumed(function, holds, breaks):
    main = exported(function, [torch.ones(6)], [(0, 0)])
    assert_same(main(torch.ones(holds)), function(torch.ones(holds)))
    with pytest.raises(kiln.Error):
        main(torch.ones(breaks))


def test_a_dynamic_size_may_be_one():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    main = exported(layer, [torch.randn(2, 5, 8)], [(0, 0), (0, 1)])
    for x in (torch.randn(1, 1, 8), torch.randn(1, 4, 8), torch.randn(3, 1, 8)):
        assert_same(main(x), layer(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:, :2] + 1,
        lambda x: torch.cat([x, x.new_ones(2, 3)], 1).softmax(1),
        lambda x: x.sum(1) / max(x.shape[1], 1),
        lambda x: nn.functional.avg_pool1d(nn.functional.pad(x, (1, 1)), 2, 2, 1, ceil_mode=True),
    ],
)
def test_no_small_size_gives_a_wrong_result(function):
    main = exported(function, [torch.ones(2, 1)], [(0, 1)])
    for size in (7, 4, 2, 1, 0):
        x = torch.randn(2, size)
        with contextlib.suppress(kiln.Error) if size == 0 else contextlib.nullcontext():
            assert_same(main(x), function(x))


def test_sizes_that_the_trace_relates():
    main = exported(lambda x, y: x.repeat(2) + y, [torch.ones(3), torch.ones(6)], [(0, 0), (1, 0)])
    assert_same(main(torch.ones(5), torch.ones(10)), torch.full((10,), 2.0))
    with pytest.raises(kiln.Error):
        main(torch.ones(5), torch.ones(11))


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)
        self.register_buffer("cache", torch.zeros(6, 4))

    def forward(self, x, position, count):
        self.cache[position] = self.layer(x)
        count += 1
        return self.cache.sum(0)


@torch.no_grad()
def test_changed_buffers_and_inputs_are_updated_in_place():
    model, count, own_count = Cached(), torch.zeros(1), torch.zeros(1)
    program = kiln.torch.export(model, [torch.ones(1, 4), torch.tensor([0]), count])
    main, cache = kiln.compile(program).function("main"), torch.zeros(6, 4)
    assert [each.name for each in main.signature.inputs] == ["x", "position", "count", "cache"]
    for position in torch.tensor([[1], [4], [1]]):
        x = torch.randn(1, 4)
        total = torch.from_dlpack(main(x, position, own_count, cache)[0])
        assert_same([total, cache, own_count], [model(x, position, count), model.cache, count])


def test_tied_weights_are_held_once():
    first, second = nn.Linear(64, 64, bias=False), nn.Linear(64, 64, bias=False)
    second.weight = first.weight
    assert (
        kiln.torch.export(nn.Sequential(first, second), [torch.ones(64)]).text().count("dense") == 1
    )


def test_random_numbers_take_a_seed():
    main = exported(lambda x: x + torch.rand_like(x) - torch.rand_like(x), [torch.zeros(50)])
    first, again, other = (main(torch.zeros(50), seed)[0] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert first.abs().min() > 0


@pytest.mark.parametrize(
    ("function", "dynamic", "error", "message"),
    [
        (torch.linalg.inv, [], kiln.torch.UnsupportedError, "linalg_inv_ex"),
        (
            lambda x: x * int(x.shape[1]),
            [(0, 1)],
            ValueError,
            r"test_export\.py:\d+: axis 1 .* be 3",
        ),
        (torch.exp, [(1, 0)], ValueError, "input 1"),
        (torch.exp, [(0, 2)], ValueError, "axis 2"),
    ],
)
def test_refusals_name_their_cause(function, dynamic, error, message):
    with pytest.raises(error, match=message):
        kiln.torch.export(module_of(function), [torch.eye(3)], dynamic)


def test_the_command_writes_a_program_for_any_target(tmp_path):
    script, output = tmp_path / "model.py", tmp_path / "model.kiln"
    script.write_text(
        "import torch\n"
        "module, inputs = torch.nn.Linear(2, 1, bias=False), [torch.ones(3, 2)]\n"
        "module.weight.data = torch.tensor([[2.0, -1.0]])\n"
    )
    command = Path(sys.executable).with_name("kiln-export")
    subprocess.run([command, script, output, "--dynamic", "0:0"], check=True)
    for target in ("cpu", "interp", "sim:sm_90"):
        main = kiln.compile(kiln.load(output), target).function("main")
        assert np.asarray(main(np.array([[4, 1]], np.float32))[0]).tolist() == [[7]]
