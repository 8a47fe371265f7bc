"""Small networks train, and generate text, as in eager mode."""

import copy

import pytest
import torch
from torch import nn

from roads import assert_same, compiled


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(40, 32), nn.Embedding(12, 32)
        layer = nn.TransformerEncoderLayer(
            32, 4, 64, 0.0, "gelu", batch_first=True, norm_first=True
        )
        self.layers = nn.ModuleList([layer, copy.deepcopy(layer)])
        self.norm = nn.LayerNorm(32)
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(12))

    def forward(self, tokens):
        x = self.words(tokens[:, :-1]) + self.places.weight
        for layer in self.layers:
            x = layer(x, self.mask, is_causal=True)
        logits = self.norm(x) @ self.words.weight.T
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())

    @staticmethod
    def batch():
        return torch.randint(0, 40, (4, 13))


def convolution(inputs, outputs, taps, stride=1):
    layer = nn.Conv2d(inputs, outputs, taps, stride, taps // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(convolution(3, 8, 5), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(convolution(8, 16, 3, 2), nn.ReLU(), convolution(16, 16, 3))
        self.skip, self.head = convolution(8, 16, 1, 2), nn.Linear(16, 4)

    def forward(self, images):
        x = self.stem(images)
        logits = self.head((self.block(x) + self.skip(x)).relu().mean((2, 3)))
        return nn.functional.cross_entropy(logits, torch.arange(4))

    @staticmethod
    def batch():
        return torch.randn(4, 3, 16, 16)


def losses(model, forward, batches):
    optimizer, curve = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9), []
    for batch in batches * 5:
        optimizer.zero_grad()
        curve.append(forward(batch))
        curve[-1].backward()
        optimizer.step()
    return curve


def compare_curves(kind, wrap=lambda model: model, fullgraph=True):
    model, batches = kind(), [kind.batch() for _ in range(4)]
    twin = copy.deepcopy(model)
    wanted = losses(model, wrap(model), batches)
    fast = torch.compile(
        wrap(twin), backend="kiln", fullgraph=fullgraph, options={"fallback": False}
    )
    assert_same(losses(twin, fast, batches), wanted, 1e-3)
    assert wanted[-1] < wanted[3]
    return twin


@pytest.mark.parametrize("kind", [Gpt, ResNet])
def test_the_loss_curve_is_eager_modes(kind):
    compare_curves(kind)


def train_together(rank, rendezvous):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=2)
    torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 1000
    torch.manual_seed(rank)
    for kind in (Gpt, ResNet):
        # Small buckets make TorchDynamo cut the graph, as it does for a large model.
        model = compare_curves(
            kind, lambda each: nn.parallel.DistributedDataParallel(each, bucket_cap_mb=0.01), False
        )
        own = nn.utils.parameters_to_vector(model.parameters()).detach()
        both = [torch.empty_like(own), torch.empty_like(own)]
        torch.distributed.all_gather(both, own)
        assert torch.equal(*both)
    torch.distributed.destroy_process_group()


@pytest.mark.slow
def test_two_processes_train_together(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_together, (f"file://{tmp_path}/rendezvous",), nprocs=2)


@pytest.mark.slow
def test_generate_with_a_static_cache():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "vocab_size": 200, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, **heads)).eval()
    prompts = [torch.randint(3, 200, (1, length)) for length in (7, 11)]
    options = {"max_new_tokens": 20, "do_sample": False, "cache_implementation": "static"}
    wanted = [model.generate(prompt, **options) for prompt in prompts]
    model.forward = compiled(model.forward)
    assert_same([model.generate(prompt, **options) for prompt in prompts], wanted)
