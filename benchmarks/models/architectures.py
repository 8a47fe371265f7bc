"""Networks from `transformers` and `timm` as they come, with random weights.

Each has the widths of a published model. The deep ones have fewer layers, so that Inductor compiles
them all in a quarter of an hour.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import timm
import torch
import transformers

Inputs = dict[str, Any]  # tensors, by keyword


@dataclass
class Architecture:
    make: Callable[[], Any]
    inputs: Callable[[], Inputs]
    other_sizes: list[Callable[[], Inputs]] = field(default_factory=list)  # make it dynamic

    def model(self) -> Any:
        """Weights that start out all alike get noise, or a head of zeros would hide any error."""
        torch.manual_seed(0)
        model = self.make()
        with torch.no_grad():
            for weight in model.parameters():
                if weight.min() == weight.max():
                    weight.add_(torch.randn_like(weight), alpha=0.05)
        return model


class FirstResult(torch.nn.Module):  # type: ignore[misc]
    """Gives a model plain tensors as its arguments and its result."""

    def __init__(self, model: Any, names: Sequence[str], **options: Any) -> None:
        super().__init__()
        self.model, self.names, self.options = model, names, options

    def forward(self, *inputs: Any) -> Any:
        result = self.model(**dict(zip(self.names, inputs, strict=True)), **self.options)
        return result if isinstance(result, torch.Tensor) else result[0]


def from_config(kind: str, **settings: Any) -> Callable[[], Any]:
    def make() -> Any:
        model = getattr(transformers, kind)
        return model(model.config_class(**settings))

    return make


def language(kind: str, tokens: int = 128, **settings: Any) -> Architecture:
    return Architecture(
        from_config(kind, use_cache=False, **settings),
        lambda: {"input_ids": torch.randint(5, 1000, (1, tokens))},
    )


def encoder(kind: str, **settings: Any) -> Architecture:
    return Architecture(
        from_config(kind, **settings),
        lambda: {
            "input_ids": torch.randint(5, 1000, (4, 128)),
            "attention_mask": (torch.arange(128) < torch.tensor([[128], [100], [77], [9]])).long(),
        },
    )


def vision(name: str, batch: int = 1, **settings: Any) -> Architecture:
    return Architecture(
        lambda: timm.create_model(name, **settings), lambda: {"x": torch.randn(batch, 3, 224, 224)}
    )


def pixels(height: int, width: int) -> Callable[[], Inputs]:
    return lambda: {"pixel_values": torch.randn(1, 3, height, width)}


def with_decoder(inputs: Callable[[], Inputs]) -> Callable[[], Inputs]:
    return lambda: {**inputs(), "decoder_input_ids": torch.randint(5, 1000, (1, 32))}


SMALL_LLAMA = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 6,
    "vocab_size": 49152,
}

ARCHITECTURES = {
    "gpt2": language("GPT2LMHeadModel", n_layer=6),
    "llama": language("LlamaForCausalLM", **SMALL_LLAMA),
    "gemma3": language("Gemma3ForCausalLM", **SMALL_LLAMA, head_dim=64, sliding_window=48),
    "qwen3_moe": language(
        "Qwen3MoeForCausalLM",
        **{**SMALL_LLAMA, "num_hidden_layers": 3},
        num_experts=16,
        num_experts_per_tok=4,
        moe_intermediate_size=384,
    ),
    "mamba": language("MambaForCausalLM", tokens=16, num_hidden_layers=2),
    "bert": encoder("BertModel", num_hidden_layers=4),
    "deberta": encoder(
        "DebertaV2Model",
        hidden_size=384,
        num_attention_heads=6,
        intermediate_size=1536,
        num_hidden_layers=4,
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
        position_buckets=256,
    ),
    "t5": Architecture(
        from_config("T5ForConditionalGeneration", num_layers=3, use_cache=False),
        with_decoder(lambda: {"input_ids": torch.randint(5, 1000, (1, 128))}),
    ),
    "whisper": Architecture(
        from_config("WhisperModel", use_cache=False),
        with_decoder(lambda: {"input_features": torch.randn(1, 80, 3000)}),
    ),
    "wav2vec2": Architecture(
        from_config("Wav2Vec2Model", num_hidden_layers=3),
        lambda: {"input_values": torch.randn(1, 32000)},
    ),
    "segformer": Architecture(from_config("SegformerForSemanticSegmentation"), pixels(256, 256)),
    "detr": Architecture(
        from_config("DetrForObjectDetection", encoder_layers=2, decoder_layers=2),
        pixels(320, 416),
        [pixels(352, 288), pixels(301, 377)],
    ),
    "vit": vision("vit_small_patch16_224", depth=6),
    "swin": vision("swin_tiny_patch4_window7_224", depths=(2, 2, 2, 2)),
    "mixer": vision("mixer_s16_224"),
    "sequencer": vision("sequencer2d_s", layers=[1, 1, 1, 1]),  # of LSTMs
    "resnet50": vision("resnet50"),
    "regnety": vision("regnety_016"),
    "mobilenetv3": vision("mobilenetv3_large_100"),
    "efficientnet": vision("efficientnet_b0"),
    "convnext": vision("convnext_tiny", depths=(2, 2, 4, 2)),
}

TRAINED = {
    "gpt": Architecture(
        from_config(
            "GPT2LMHeadModel", n_layer=4, n_embd=256, n_head=4, vocab_size=4096, use_cache=False
        ),
        lambda: {"input_ids": torch.randint(0, 4096, (8, 128))},
    ),
    "resnet": Architecture(
        lambda: timm.create_model("resnet18", num_classes=10),
        lambda: {"x": torch.randn(16, 3, 64, 64)},
    ),
}
