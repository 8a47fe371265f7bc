"""Compares examples/llama with `transformers`, and races it against that and llama.cpp."""

from __future__ import annotations

import argparse
import copy
import functools
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gguf
import huggingface_hub
import numpy as np
import torch
import transformers

import report

QUESTION = "Why is the sky blue?"
TOKENS = 64
TOLERANCE = 1e-2  # of the error's norm, against the logits'; the example's cache is only f16


def run_example(options: argparse.Namespace, prompt: Sequence[int], *flags: Any) -> float:
    """Returns the tokens that it decodes in a second."""
    command = [options.build / "examples/llama", options.folder, *map(str, prompt), *flags]
    command += [f"--tokens={TOKENS}", f"--threads={options.threads}", "--ignore-stop"]
    done = subprocess.run(command, capture_output=True)
    rate = re.search(rb"decoding: (\S+)", done.stderr)
    if not rate:
        sys.exit(f"llama: the example failed: {done.stderr.decode()}")
    return float(rate[1])


def logits_error(options: argparse.Namespace, model: Any, prompt: list[int], *flags: str) -> float:
    """The largest at any step. The model in f32 is given the tokens that the example chose."""
    with tempfile.NamedTemporaryFile() as file:
        run_example(options, prompt, *flags, "--logits", file.name)
        got = np.fromfile(file.name, np.float32).reshape(TOKENS, -1)
    tokens = torch.tensor([prompt + got.argmax(axis=1)[:-1].tolist()])
    expected = model(tokens).logits[0, -TOKENS:].numpy()
    return float((np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)).max())


def quantized(model: Any) -> Any:
    """A copy with the matrices that the example's int8 steps and scales stand for."""
    rounded = copy.deepcopy(model)
    for layer in rounded.modules():
        if isinstance(layer, torch.nn.Linear):
            scales = (layer.weight.abs().amax(1, keepdim=True) / 127).clamp_min(1e-30)
            layer.weight = torch.nn.Parameter((layer.weight / scales).round() * scales)
    return rounded


def run_pytorch(model: Any, prompt: Sequence[int]) -> float:
    """A bare loop, which is quicker than `generate`."""
    step = model(torch.tensor([prompt]), use_cache=True)
    start = time.perf_counter()
    for _ in range(TOKENS):
        step = model(step.logits[:, -1:].argmax(-1), past_key_values=step.past_key_values)
    return TOKENS / (time.perf_counter() - start)


def write_gguf(model: Any, kind: Any, path: Path) -> None:
    """Only for timing: it has no tokenizer, and does not reorder the rows of the rotary heads."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        own = kind if tensor.ndim > 1 else gguf.GGMLQuantizationType.F32
        data = gguf.quants.quantize(tensor.detach().numpy(), own)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), data, raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def run_llama_cpp(path: Path, threads: int, depth: int) -> float:
    flags = {"-m": path, "-t": threads, "-p": 0, "-n": TOKENS, "-d": depth, "-r": 1, "-o": "json"}
    words = [str(word) for flag in flags.items() for word in flag]
    done = subprocess.run(["llama-bench", *words], capture_output=True, check=True)
    return float(json.loads(done.stdout)[0]["avg_ts"])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev models --llama", description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5, help="turns for each; 0 only compares")
    options = parser.parse_args()
    options.folder = options.model
    if not Path(options.model).is_dir():
        patterns = ["*.safetensors", "*config.json", "tokenizer.json"]
        options.folder = huggingface_hub.snapshot_download(options.model, allow_patterns=patterns)
    return options


def race(options: argparse.Namespace, model: Any, prompt: Sequence[int], scratch: Path) -> None:
    load = transformers.AutoModelForCausalLM.from_pretrained
    runners: dict[str, Callable[[], float]] = {
        "kiln, bf16": lambda: run_example(options, prompt),
        "kiln, int8": lambda: run_example(options, prompt, "--int8"),
        "PyTorch, bf16": functools.partial(
            run_pytorch, load(options.folder, dtype=torch.bfloat16), prompt
        ),
        "PyTorch, f32": functools.partial(run_pytorch, model, prompt),
    }
    if shutil.which("llama-bench"):
        for kind in ("BF16", "F16", "Q8_0"):
            write_gguf(model, gguf.GGMLQuantizationType[kind], scratch / kind)
            runners[f"llama.cpp, {kind}"] = functools.partial(
                run_llama_cpp, scratch / kind, options.threads, len(prompt)
            )
    else:
        print("llama: llama-bench is not on the PATH, so llama.cpp does not race", file=sys.stderr)
    rates: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(options.rounds):
        for name, run in runners.items():
            time.sleep(0.3)  # the last contender's threads stop spinning
            rates[name].append(run())
    lines = [[name, report.figure(statistics.median(found))] for name, found in rates.items()]
    print(report.table([["Decoding", "Tokens/s"], *lines]))


def main() -> None:
    options = parse_options()
    torch.set_grad_enabled(False)
    torch.set_num_threads(options.threads)
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForCausalLM.from_pretrained(options.folder, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(options.folder).encode(QUESTION)
    for weights, reference, flags in (("bf16", model, []), ("int8", quantized(model), ["--int8"])):
        error = logits_error(options, reference, prompt, *flags)
        print(f"With {weights} weights, the logits differ by at most {error:.1e} in norm.")
        if not error <= TOLERANCE:
            sys.exit(f"llama: that is more than {TOLERANCE}")
    if options.rounds > 0:
        with tempfile.TemporaryDirectory() as scratch:
            race(options, model, prompt, Path(scratch))


if __name__ == "__main__":
    main()
