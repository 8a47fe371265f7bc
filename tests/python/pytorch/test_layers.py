"""Common layers agree with eager mode: exported, compiled, and in their gradients."""

import pytest
import torch
from torch.utils._pytree import tree_leaves

from layers import CASES, NETWORKS, SIZES, dynamic_axes, make_inputs, module_of
from roads import assert_same, compiled, exported

ALL = CASES | NETWORKS
QUICK_GRADIENTS = {"attention", "resize"}
WITHOUT_GRADIENTS = {"binary", "bytes", "integers", "scatters"}  # in eager mode too


def cases(quick, names=ALL):
    return [pytest.param(name, marks=[] if name in quick else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", cases(quick=list(CASES)[::4]))
@torch.no_grad()
def test_one_export_serves_every_size(name):
    function, *specifications = ALL[name]
    module, dynamic = module_of(function), dynamic_axes(specifications)
    main = exported(module, make_inputs(specifications, SIZES[0]), dynamic)
    for sizes in SIZES if dynamic else SIZES[:1]:
        inputs = make_inputs(specifications, sizes)
        assert_same(main(*inputs), module(*inputs))


@pytest.mark.parametrize("name", cases(quick={"lstm", "sizes from data"}))
@torch.no_grad()
def test_compiled(name):
    function, *specifications = ALL[name]
    module = module_of(function)
    fast = compiled(module)
    for sizes in SIZES:  # the second is traced with dynamic sizes
        inputs = make_inputs(specifications, sizes)
        assert_same(fast(*inputs), module(*inputs))


def gradients(function, module, inputs):
    torch.manual_seed(1)
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    results = [y for y in tree_leaves(function(*leaves)) if y.requires_grad]
    wanted = [x for x in (*leaves, *module.parameters()) if x.requires_grad]
    weights = [torch.randn(y.shape, dtype=y.dtype) for y in results]
    return torch.autograd.grad(results, wanted, weights, materialize_grads=True)


@pytest.mark.parametrize("name", cases(QUICK_GRADIENTS, sorted(ALL.keys() - WITHOUT_GRADIENTS)))
def test_gradients(name):
    function, *specifications = ALL[name]
    module = module_of(function)
    fast = torch.compile(module, backend="kiln", fullgraph=True)
    for sizes in SIZES:
        inputs = make_inputs(specifications, sizes)
        assert_same(gradients(fast, module, inputs), gradients(module, module, inputs), 2e-3)
