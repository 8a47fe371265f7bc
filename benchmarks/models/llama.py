"""Checks examples/llama against `transformers`, and races llama.cpp on the same files."""

from __future__ import annotations

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import tokenizers
import torch
import transformers

from benchmarks.measure import report
from benchmarks.models import llama_cpp_peer as peer

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct")
FORMATS = ("Q8_0", "Q4_0", "Q4_K_M")
TEXT = Path(__file__).parents[2] / "LICENSE"
TOLERANCE = 1e-2  # of the error's norm, against the logits'; the example's cache is only f16
PROMPT, DECODED, TOGETHER, CHUNK = 256, 32, 8, 512

TINY = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
TINY |= {"num_attention_heads": 4, "num_key_value_heads": 2}
LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
VARIANTS: dict[str, dict[str, Any]] = {
    "Llama": {"rope_scaling": LLAMA_3 | {"original_max_position_embeddings": 64}},
    "Qwen2": {},
    "Qwen3": {"head_dim": 32},
    "Qwen3Moe": {"head_dim": 32, "num_experts": 4, "num_experts_per_tok": 2}
    | {"moe_intermediate_size": 64, "norm_topk_prob": True},
}


def example(options: argparse.Namespace, model: Path, *words: Any) -> tuple[str, str]:
    command = [options.build / "examples/llama", model, f"--threads={options.threads}", *words]
    done = subprocess.run([*map(str, command), "--ignore-stop"], capture_output=True, check=False)
    if done.returncode != 0:
        sys.exit(f"llama: the example failed: {done.stderr.decode()}")
    return done.stdout.decode(errors="replace"), done.stderr.decode()


def check(options: argparse.Namespace, name: str, path: Path, model: Any, tokenizer: Any) -> None:
    """The model in f32 is given the tokens that the example chose, after the same text."""
    text = TEXT.read_text()[:400] + " Größe: 12345 😀<|im_end|>\n\n don't"
    with tempfile.NamedTemporaryFile() as file:
        example(options, path, "--prompt", text, "--tokens", DECODED, "--logits", file.name)
        got = np.fromfile(file.name, np.float32).reshape(DECODED, -1)
    tokens = torch.tensor([tokenizer.encode(text).ids + got.argmax(axis=1)[:-1].tolist()])
    expected = model(tokens).logits[0, -DECODED:].numpy()
    error = (np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
    print(f"{name}: the logits differ by at most {error:.1e} in norm.")
    if not error <= TOLERANCE:
        sys.exit(f"llama: that is more than {TOLERANCE}")


def check_variants(options: argparse.Namespace, tokenizer: Any) -> None:
    """Small ones with random weights, each as a folder and as llama.cpp converts it."""
    for name, settings in VARIANTS.items():
        kind = getattr(transformers, f"{name}ForCausalLM")
        model = kind(
            kind.config_class(vocab_size=tokenizer.get_vocab_size(), **TINY, **settings)
        ).eval()
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=0.1)
        with tempfile.TemporaryDirectory() as scratch:
            model.save_pretrained(folder := Path(scratch))
            tokenizer.save(str(folder / "tokenizer.json"))
            (folder / "tokenizer_config.json").write_text(
                '{"tokenizer_class": "TokenizersBackend"}'
            )
            check(options, name, folder, model, tokenizer)
            check(
                options,
                f"{name} in GGUF",
                peer.convert(folder, folder, "F16", is_borrowed=True),
                model,
                tokenizer,
            )


def rates(options: argparse.Namespace, file: Path, *words: Any) -> list[float]:
    """The seconds to start, and the tokens in a second of the prompt and of decoding."""
    log = example(options, file, *words, "--tokens", DECODED + 1)[1]
    return [float(number) for number in re.findall(r"(\S+) (?:tokens/)?s$", log, re.MULTILINE)]


def race(options: argparse.Namespace, file: Path, tokenizer: Any) -> list[str]:
    ids = tokenizer.encode(TEXT.read_text()).ids
    short = PROMPT // TOGETHER
    prompts = [f"--prompt={tokenizer.decode(ids[k * short :][:short])}" for k in range(TOGETHER)]
    turns = defaultdict(list)
    for _ in range(options.rounds):
        start, prompt, decoding = rates(options, file, *ids[:PROMPT])
        own = [decoding, prompt, rates(options, file, *prompts)[2]]
        alone = peer.rates(file, options.threads, 1, PROMPT, DECODED)
        together = peer.rates(file, options.threads, TOGETHER, short, DECODED)
        for k, figure in enumerate([*own, alone[1], alone[0], together[1], start]):
            turns[k].append(figure)
    found = [statistics.median(figures) for figures in turns.values()]
    cells = [
        f"{report.figure(own)} / {report.figure(other)} = {own / other:.2f}x"
        for own, other in zip(found[:3], found[3:6], strict=True)
    ]
    return [*cells, report.figure(found[6])]


def perplexities(options: argparse.Namespace, file: Path, tokenizer: Any) -> str:
    """As llama.cpp has it: over the second half of each chunk."""
    ids = tokenizer.encode(TEXT.read_text()).ids
    scores = [
        float(word)
        for k in range(options.chunks)
        for word in example(options, file, *ids[k * CHUNK :][:CHUNK], "--score")[0].split()[
            CHUNK // 2 :
        ]
    ]
    own = math.exp(-statistics.mean(scores))
    return f"{own:.4f} / {peer.perplexity(file, options.threads, TEXT, CHUNK, options.chunks):.4f}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev models --llama", description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="on Hugging Face")
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="turns for each; 0 only compares")
    parser.add_argument("--chunks", type=int, default=2, help="of text, for the perplexity")
    report.add_write_option(parser)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    peer.build()
    lines = [
        [
            "Tokens/s, kiln / llama.cpp",
            "Decoding",
            "Prompt",
            "Eight together",
            "Start, s",
            "Perplexity",
        ]
    ]
    for name in options.models:
        patterns = ["*.safetensors", "*.json", "*.txt"]
        folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=patterns))
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        if name == options.models[0]:
            model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
            check(options, name, folder, model, tokenizer)
            check_variants(options, tokenizer)
        short_name = Path(name).name.removesuffix("-Instruct")
        for kind in FORMATS if options.rounds > 0 else ():
            file = peer.convert(folder, Path(".cache/gguf", short_name), kind)
            cells = [*race(options, file, tokenizer), perplexities(options, file, tokenizer)]
            lines.append([f"{short_name}, {kind}", *cells])
            print(*lines[-1], sep="; ", file=sys.stderr)
    versions = {**report.versions_of("kiln"), "llama-cpp-python": peer.VERSION}
    report.publish(options.write, "llama", [lines], report.machine(options.threads, versions))


if __name__ == "__main__":
    main()
