"""PyTorch's common layers and functions, and small networks, each with its inputs."""

# ruff: noqa: E501
import pytest
import torch
import torch.nn.functional as F
from torch import nn


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def each(names, source=torch):
    """One function that gives the result of each of these."""
    return lambda *inputs: [getattr(source, name)(*inputs) for name in names.split()]


def trained(norm):
    norm.running_mean.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm


def assign(x, y):
    x = x.clone()
    x[:, 1:3] = y[:, :2]
    x[:, 4, 0] = 7
    return x


def put(x, indices):
    x = x.clone()
    x[:, indices] = x[:, :3] * 2
    return x


class Padded(Function):
    def forward(self, x, kept):
        if isinstance(self.function, nn.MultiheadAttention):
            return self.function(x, x, x, key_padding_mask=kept == 0)
        return self.function(x, src_key_padding_mask=kept == 0)


class Network(nn.Module):
    """An architecture of `transformers`, at a small size and with random weights."""

    def __init__(self, kind, names, **settings):
        super().__init__()
        self.kind, self.names, self.settings = kind, names.split(), settings

    def eval(self):
        if not hasattr(self, "model"):
            transformers = pytest.importorskip("transformers")
            configuration = transformers.AutoConfig.for_model(self.kind, **self.settings)
            self.model = transformers.AutoModel.from_config(configuration)
        return super().eval()

    def forward(self, *inputs):
        options = {"use_cache": False} if hasattr(self.model.config, "use_cache") else {}
        return self.model(**dict(zip(self.names, inputs, strict=True)), **options)[0]


def transformer(kind, names="input_ids attention_mask", **settings):
    small = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50, "pad_token_id": 0}
    layers = {"num_hidden_layers": 2, "num_attention_heads": 4}
    return Network(kind, names, **{**small, **layers, **settings})


def tokens(sizes):
    return torch.randint(3, 50, (sizes["b"], sizes["n"]))


def padding(sizes):
    return (torch.arange(sizes["n"]) < sizes["n"] - 2 * torch.arange(sizes["b"])[:, None]).long()


attend = F.scaled_dot_product_attention

# An input is a shape, in which "b" and "n" are dynamic sizes; a function of those two; or a tensor.
ROWS, WORDS, IMAGE, HEADS = ("b", 24), ("b", "n", 16), ("b", 4, 12, 10), ("b", 4, "n", 8)
LINE, VOLUME, BLOCK = ("b", 4, "n"), ("b", 2, 6, 8, 8), (3, 6, 8)
PICKS, LABELS = torch.tensor([4, 0, 2]), torch.tensor([[1, 5, 5], [0, 2, 3], [4, 1, 0]])
BYTES = torch.tensor([[3, 200, 255], [128, 127, 0]], dtype=torch.uint8)
SIZES = ({"b": 3, "n": 11}, {"b": 2, "n": 37})

# fmt: off
CASES = {
    "linear": (nn.Linear(16, 40), WORDS),
    "bilinear": (nn.Bilinear(24, 24, 5), (3, 24), (3, 24)),
    "products": (lambda a, b: [a @ b.mT, torch.einsum("bik,bjk->bij", a, b), torch.baddbmm(a[..., :1], a, b.mT), torch.outer(a[0, 0], b[0, 0]), torch.cdist(a, b, 1)], WORDS, WORDS),
    "activations": (each("relu relu6 elu selu celu gelu silu mish softplus softsign hardswish hardsigmoid hardtanh leaky_relu logsigmoid tanhshrink softshrink hardshrink glu sigmoid", F), ROWS),
    "prelu": (nn.PReLU(4), IMAGE),
    "math": (each("exp expm1 exp2 sin cos tan atan sinh cosh tanh asinh erf abs sign floor ceil round trunc frac square reciprocal isnan isinf isfinite nan_to_num"), ROWS),
    "positive math": (lambda x: each("log log2 log10 log1p sqrt rsqrt asin acos atanh logit")(x.sigmoid()), ROWS),
    "binary": (each("maximum minimum atan2 fmod remainder floor_divide logaddexp eq lt logical_and logical_xor"), ROWS, ROWS),
    "integers": (lambda i: [i // 2, -i % 4, i & 3, i << 2, i << i, 99 * i >> i, i**2, i.float() / 2, i.to(torch.int8), i.clamp(1, 3), F.one_hot(i, 6)], LABELS),
    "bytes": (lambda x: [y.float() for y in (x.sum(1), x.sum(1, dtype=torch.float32), x[:, :2].prod(1), x.cumsum(1), x.amax(1), *x.min(1), x**2, x // 3, x >> 2, x + x, x > 200, x == 200, x & 200, x.roll(1, 1), x.clamp(10, 200), x.to(torch.int8) * 3, x.to(torch.int8) == 200)], BYTES),
    "select": (lambda x, y: [torch.where(x > 0, x, y), x.masked_fill(y < 0, -1), x.clamp(-1, 1), torch.lerp(x, y, 0.3), x.abs() ** y], ROWS, ROWS),
    "half": (lambda x: [(x.half() * 2).float(), (x.sigmoid() * 255).to(torch.uint8).float(), x.bfloat16().relu().float(), x.double().exp()], ROWS),
    "softmax": (lambda x: [x.softmax(-1), x.softmax(1), x.log_softmax(-1), x.logsumexp(1)], WORDS),
    "reductions": (lambda x: each("sum mean prod amax amin argmax argmin var std")(x, 1), WORDS),
    "totals": (lambda x: [x.sum(), x.max(), x.argmax(), x.norm(), (x > 0).any(1), (x > 0).all(), *x.max(2), (x > 0).count_nonzero()], WORDS),
    "scans": (lambda x: [x.cumsum(1), x.cumprod(2), x.diff(dim=1)], WORDS),
    "layer norm": (nn.LayerNorm(16), WORDS),
    "rms norm": (nn.RMSNorm(16), WORDS),
    "batch norm": (trained(nn.BatchNorm2d(4)), IMAGE),
    "group norm": (nn.GroupNorm(2, 4), IMAGE),
    "instance norm": (nn.InstanceNorm2d(4, affine=True), IMAGE),
    "response norm": (nn.LocalResponseNorm(3), IMAGE),
    "distances": (lambda x, y: [F.normalize(x), F.cosine_similarity(x, y), F.pairwise_distance(x, y)], ROWS, ROWS),
    "conv 1d": (nn.Conv1d(4, 6, 3, stride=2, padding=1), LINE),
    "conv 1d depthwise": (nn.Conv1d(4, 4, 3, groups=4, padding=2), LINE),
    "conv 1d grouped": (nn.Conv1d(4, 6, 3, groups=2), LINE),
    "conv 2d": (nn.Conv2d(4, 6, (3, 2), stride=(2, 1), padding=1, dilation=(1, 2)), ("b", 4, "n", "n")),
    "conv 2d grouped": (nn.Sequential(nn.Conv2d(4, 4, 3, groups=4), nn.Conv2d(4, 8, 3, groups=4), nn.Conv2d(8, 6, 3, groups=2, padding="same", padding_mode="reflect")), IMAGE),
    "conv 3d": (nn.Conv3d(2, 3, 3, padding=1), VOLUME),
    "conv transposed 1d": (nn.ConvTranspose1d(4, 3, 4, stride=2, padding=1), LINE),
    "conv transposed by phases": (nn.ConvTranspose2d(4, 3, (4, 3), stride=(2, 3), padding=(1, 2), output_padding=(1, 0)), IMAGE),
    "conv transposed 2d": (nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1), IMAGE),
    "max pool": (lambda x: [F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, 3, 2, ceil_mode=True), F.max_pool1d(x[:, 0], 2)], IMAGE),
    "max pool indices": (lambda x: F.max_pool2d(x, 2, return_indices=True), IMAGE),
    "average pool": (lambda x: [F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1), F.avg_pool2d(x, 3, 2, 1, count_include_pad=False), F.avg_pool1d(x[:, 0], 2)], IMAGE),
    "pool 3d": (lambda x: [F.max_pool3d(x, 2), F.avg_pool3d(x, 2)], VOLUME),
    "adaptive average pool": (lambda x: [F.adaptive_avg_pool2d(x, size) for size in (1, (6, 5), (5, 3))], IMAGE),
    "adaptive max pool": (nn.AdaptiveMaxPool2d((4, 5)), IMAGE),
    "resize": (lambda x: [F.interpolate(x, (17, 20), mode=mode) for mode in ("nearest", "bilinear", "bicubic")], IMAGE),
    "grid sample": (lambda x, grid: F.grid_sample(x, grid, align_corners=False), (2, 4, 12, 10), (2, 5, 6, 2)),
    "shuffles": (lambda x: [F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)], IMAGE),
    "patches": (lambda x: [F.unfold(x, 3, stride=2), x.unfold(2, 4, 2)], IMAGE),
    "fold": (nn.Fold((4, 5), 2), (2, 8, 12)),
    "strided fold": (lambda x: [F.fold(x, (7, 9), 3, stride=(2, 3), padding=(1, 0)), F.fold(x, (11, 9), 3, 2, stride=2)], (2, 18, 12)),
    "antialias": (lambda x: [F.interpolate(x, (5, 13), mode=mode, antialias=True) for mode in ("bilinear", "bicubic")], IMAGE),
    "pad": (lambda x: [F.pad(x, (1, 2, 2, 0), mode) for mode in ("constant", "reflect", "replicate", "circular")], IMAGE),
    "reshapes": (lambda x: [x.flatten(1), x.reshape(-1, 4), x.unflatten(2, (2, 8)).permute(2, 0, 3, 1), x[:, None].expand(-1, 3, -1, -1), x.repeat(1, 2, 1), x.repeat_interleave(2, 2)], WORDS),
    "slices": (lambda x: [x[:, 1:], x[:, -1], x[..., ::3], *x.chunk(2, -1), x.flip(1), x.roll(2, 2)], WORDS),
    "joins": (lambda x, y: [torch.cat([x, y], 1), torch.stack([x, y], -1)], WORDS, WORDS),
    "triangles": (lambda x: [x.tril(), x.triu(1), x.diagonal(0, 1, 2), x[0, 0].diag(), x + torch.eye(6, 8)], BLOCK),
    "ranges": (lambda x: [x + torch.arange(x.shape[1])[:, None], x * torch.linspace(0, 1, 16), torch.full_like(x, 2)], WORDS),
    "embedding": (nn.Embedding(6, 40), LABELS),
    "embedding bag": (nn.EmbeddingBag(6, 8, mode="sum"), LABELS),
    "gathers": (lambda x, i, j: [x.index_select(1, i), x[:, i], x[:, i, i], x[0].gather(1, j)], BLOCK, PICKS, LABELS),
    "assign": (assign, WORDS, WORDS),
    "index put": (put, BLOCK, PICKS),
    "index add": (lambda x, i: [x.index_add(1, i, x[:, :3]), x.index_copy(1, i, x[:, 3:]), x.index_fill(1, i, 2)], BLOCK, PICKS),
    "negative indices": (lambda x, i: [x[:, i - 6], torch.ops.aten.index_put(x, [None, i - 6], x[:, :3] * 2)], BLOCK, PICKS),
    "scatters": (lambda x, j: [x[0].scatter(1, j, 3), x[0].scatter_add(1, j, x[1]), x[0].scatter_reduce(1, j, x[1], "amax")], BLOCK, LABELS),
    "top k": (lambda x: [*x.topk(3), *x.topk(2, 1, largest=False)], WORDS),
    "losses": (each("mse_loss l1_loss smooth_l1_loss binary_cross_entropy_with_logits", F), ROWS, ROWS),
    "cross entropy": (F.cross_entropy, (3, 24), PICKS),
    "attention": (lambda q, k: [attend(q, k, k), attend(q, k, k, is_causal=True, scale=0.2), attend(q, k, k, q @ k.mT)], HEADS, HEADS),
    "grouped attention": (lambda q, k: attend(q, k, k, enable_gqa=True), HEADS, ("b", 2, "n", 8)),
    "encoder": (nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), WORDS),
    "masked encoder": (Padded(nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True, norm_first=True)), WORDS, padding),
    "self-attention": (Padded(nn.MultiheadAttention(16, 2, batch_first=True)), WORDS, padding),
    "decoder": (nn.TransformerDecoderLayer(16, 2, 32, batch_first=True), WORDS, WORDS),
    "lstm": (nn.LSTM(16, 12, 2, bidirectional=True, batch_first=True), WORDS),
    "gru": (nn.GRU(16, 12, batch_first=True), WORDS),
    "rnn": (nn.RNN(16, 12, nonlinearity="relu", bias=False), WORDS),
    "sorting": (lambda x: [*x.sort(1), *x.sort(descending=True), *x.median(1), *x.kthvalue(2), torch.searchsorted(x.sort().values, x), *x.cummax(1)], WORDS),
    "sizes from data": (lambda x: [x[x > 0], (x > 1).nonzero(), x.masked_select(x < 0).sum(), *(x * 2).long().unique(return_inverse=True, return_counts=True), x[x[:, 0] > 0] * 2], ROWS),
    "special": (lambda x: [*each("lgamma digamma i0 sinc")(x), *each("erfcx i0e i1 i1e", torch.special)(x), x.tanh().erfinv(), x.polygamma(1).log()], ROWS),
    "resize by factors": (lambda x: [F.interpolate(x, scale_factor=factor, mode=mode) for factor in (2, 0.7, 2.05) for mode in ("nearest", "nearest-exact", "bilinear")], ("b", 2, "n", 19)),
    "bits": (lambda x: [x.view(torch.int32), x.view(torch.uint8), x.view(torch.int16).view(torch.float32), *x.frexp(), x.nextafter(-x)], ROWS),
}
NETWORKS = {
    "bert": (transformer("bert"), tokens, padding),
    "roberta": (transformer("roberta"), tokens, padding),
    "mpnet": (transformer("mpnet"), tokens, padding),
    "llama": (transformer("llama", num_key_value_heads=2), tokens, padding),
    "qwen3 experts": (transformer("qwen3_moe", num_key_value_heads=2, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16), tokens, padding),
    "qwen3": (transformer("qwen3", num_key_value_heads=2, head_dim=8), tokens, padding),
    "gemma2": (transformer("gemma2", num_key_value_heads=2, head_dim=8, sliding_window=8), tokens, padding),
    "t5": (Network("t5", "input_ids decoder_input_ids", d_model=32, d_kv=8, d_ff=48, num_layers=1, num_heads=4, vocab_size=50), tokens, tokens),
    "whisper": (Network("whisper", "input_features decoder_input_ids", d_model=24, encoder_layers=1, decoder_layers=1, encoder_ffn_dim=32, decoder_ffn_dim=32, num_mel_bins=8, max_source_positions=10), ("b", 8, 20), tokens),
    "wav2vec2": (transformer("wav2vec2", "input_values", conv_dim=(8, 8), conv_stride=(5, 2), conv_kernel=(10, 3), num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2), (1, 400)),
    "vit": (transformer("vit", "pixel_values", image_size=32, patch_size=8), ("b", 3, 32, 32)),
    "swin": (Network("swin", "pixel_values", image_size=32, embed_dim=8, depths=(2, 1), num_heads=(2, 2), window_size=4), (2, 3, 32, 32)),
    "convnext": (Network("convnext", "pixel_values", num_stages=2, hidden_sizes=[8, 16], depths=[1, 1]), ("b", 3, 32, 32)),
    "mobilenet": (Network("mobilenet_v2", "pixel_values", depth_multiplier=0.25, initializer_range=0.3), (1, 3, 64, 64)),
}
# fmt: on


def make_inputs(specifications, sizes):
    def make(given):
        if isinstance(given, tuple):
            return torch.randn([sizes.get(size, size) for size in given])
        return given(sizes) if callable(given) else given

    return [make(given) for given in specifications]


def dynamic_axes(specifications):
    return [
        (position, axis)
        for position, given in enumerate(specifications)
        if not torch.is_tensor(given)
        for axis, size in enumerate(("b", "n") if callable(given) else given)
        if isinstance(size, str)
    ]


def module_of(function):
    return (function if isinstance(function, nn.Module) else Function(function)).eval()
