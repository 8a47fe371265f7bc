"""Whole networks to race as ONNX files. They have published shapes, and random weights."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import torch
import torchvision
from onnxruntime import quantization

from benchmarks.models.architectures import (
    Architecture,
    FirstResult,
    from_config,
    language,
    pixels,
    vision,
)


class UNet(torch.nn.Module):  # type: ignore[misc]
    """An encoder and a decoder, with a concatenation at each scale."""

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        nn = torch.nn

        def block(before: int, after: int) -> Any:
            first, second = (nn.Conv2d(inputs, after, 3, padding=1) for inputs in (before, after))
            return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

        self.down = nn.ModuleList(map(block, (3, *widths), widths))
        self.spread = nn.ModuleList(nn.ConvTranspose2d(2 * w, w, 2, 2) for w in widths[-2::-1])
        self.up = nn.ModuleList(block(2 * w, w) for w in widths[-2::-1])
        self.head = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: Any) -> Any:
        skips: list[Any] = []
        for down in self.down:
            skips.append(down(torch.max_pool2d(skips[-1], 2) if skips else x))
        x = skips.pop()
        for spread, up in zip(self.spread, self.up, strict=True):
            x = up(torch.cat([skips.pop(), spread(x)], 1))
        return self.head(x)


class Detector(torch.nn.Module):  # type: ignore[misc]
    """SSDLite, up to its scores and boxes."""

    def __init__(self) -> None:
        super().__init__()
        self.ssd = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)

    def forward(self, x: Any) -> Any:
        return torch.cat(list(self.ssd.head(list(self.ssd.backbone(x).values())).values()), 2)


def on_image(make: Any, side: int = 224) -> Architecture:
    return Architecture(make, lambda: {"x": torch.randn(1, 3, side, side)})


def on_text(kind: str, length: int, **settings: Any) -> Architecture:
    return Architecture(
        from_config(kind, **settings),
        lambda: {
            "input_ids": torch.randint(5, 1000, (1, length)),
            "attention_mask": torch.ones(1, length, dtype=torch.int64),
        },
    )


CONVOLUTIONAL = {
    "resnet18": vision("resnet18"),
    "resnet50": vision("resnet50"),
    "resnext50": vision("resnext50_32x4d"),
    "regnety": vision("regnety_016"),
    "densenet121": vision("densenet121"),
    "googlenet": on_image(lambda: torchvision.models.GoogLeNet(1000, False, init_weights=True)),
    "squeezenet": on_image(torchvision.models.squeezenet1_1),
    "mobilenetv2": vision("mobilenetv2_100"),
    "mobilenetv3": vision("mobilenetv3_large_100"),
    "efficientnet": vision("efficientnet_b0"),
    "shufflenet": on_image(torchvision.models.shufflenet_v2_x1_0),
    "convnext": vision("convnext_tiny"),
    "unet": on_image(lambda: UNet((32, 64, 128, 256)), 256),
    "ssdlite": on_image(Detector, 320),
}

TRANSFORMERS = {
    "bert": on_text("BertModel", 128, num_hidden_layers=6),
    "distilbert_384": on_text("DistilBertModel", 384, n_layers=3),
    "gpt2_256": language("GPT2Model", tokens=256, n_layer=4),
    "vit": vision("vit_small_patch16_224"),
    "swin": vision("swin_tiny_patch4_window7_224"),
    "segformer": Architecture(from_config("SegformerForSemanticSegmentation"), pixels(256, 256)),
    "whisper_encoder": Architecture(
        lambda: from_config("WhisperModel")().encoder,
        lambda: {"input_features": torch.randn(1, 80, 3000)},
    ),
    "wav2vec2": Architecture(
        from_config("Wav2Vec2Model", num_hidden_layers=4),
        lambda: {"input_values": torch.randn(1, 32000)},
    ),
}


def with_statistics(model: Any, inputs: tuple[Any, ...]) -> Any:
    """Untrained batch norms would let the activations grow or fade with each layer."""
    for module in model.eval().modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    with torch.no_grad():
        model(*(torch.cat([x, x.flip(-1) * 2]) if x.is_floating_point() else x for x in inputs))
    return model.eval()


def export(network: Architecture, path: Path) -> None:
    inputs = network.inputs()
    example = tuple(inputs.values())
    model = with_statistics(FirstResult(network.model(), list(inputs)), example)
    torch.onnx.export(
        model, example, path, input_names=list(inputs), external_data=False, verbose=False
    )


def export_quantized(network: Architecture, path: Path, is_static: bool) -> None:
    """As ONNX Runtime's tools make it: in QDQ form, or with activations scaled in each call."""
    with tempfile.TemporaryDirectory() as folder:
        export(network, plain := Path(folder, "plain.onnx"))
        if not is_static:
            quantization.quantize_dynamic(plain, path, op_types_to_quantize=["MatMul"])
            return
        batches = ({k: x.numpy() for k, x in network.inputs().items()} for _ in range(4))
        reader = type("Reader", (), {"get_next": lambda _: next(batches, None)})()
        activations = quantization.QuantType.QUInt8  # the quickest for both peers on x86
        quantization.quantize_static(
            plain, path, reader, per_channel=True, activation_type=activations
        )
