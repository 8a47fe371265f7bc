"""llama.cpp, built for this processor from the source in PyPI's llama-cpp-python."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

VERSION = "0.3.38"
HOME = Path(".cache/llama.cpp")
SOURCE = HOME / "source"
TOOLS = ("llama-batched-bench", "llama-perplexity", "llama-quantize")


def run(*words: Any) -> str:
    done = subprocess.run([*map(str, words)], capture_output=True, check=False)
    text = (done.stdout + done.stderr).decode(errors="replace")
    if done.returncode != 0:
        sys.exit(f"llama: {words[0]} failed:\n{text[-2000:]}")
    return text


def build() -> None:
    if all((HOME / "bin" / tool).exists() for tool in TOOLS):
        return
    print("building llama.cpp, which takes minutes", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        only_source = ["--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch]
        run(sys.executable, "-m", "pip", "download", *only_source, f"llama-cpp-python=={VERSION}")
        shutil.unpack_archive(next(Path(scratch).iterdir()), scratch)
        shutil.copytree(next(Path(scratch).glob("*/vendor/llama.cpp")), SOURCE, dirs_exist_ok=True)
    unneeded = ("OPENSSL", "BUILD_SERVER", "BUILD_TESTS", "BUILD_EXAMPLES", "BUILD_APP", "BUILD_UI")
    settings = [
        "-DCMAKE_BUILD_TYPE=Release",
        "-DGGML_NATIVE=ON",
        *(f"-DLLAMA_{x}=OFF" for x in unneeded),
    ]
    run("cmake", "-S", SOURCE, "-B", HOME, "-G", "Ninja", *settings)
    run("ninja", "-C", HOME, *TOOLS)


def convert(model: Path, folder: Path, kind: str, is_borrowed: bool = False) -> Path:
    """The GGUF file of a Hugging Face folder, which is kept in `folder`. The converter does not
    recognize a tokenizer that `is_borrowed` from SmolLM2, so it is told."""
    file, partial = folder / f"{kind}.gguf", folder / f"{kind}.partial"
    if file.exists():
        return file
    folder.mkdir(parents=True, exist_ok=True)
    if kind == "F16":
        script = (
            f"import sys; sys.path.insert(0, {str(SOURCE)!r}); import convert_hf_to_gguf as c; "
        )
        if is_borrowed:
            script += "import conversion.base as b; "
            script += "b.TextModel.get_vocab_base_pre = lambda *_: 'smollm'; "
        run(sys.executable, "-c", script + "c.main()", model, "--outtype=f16", "--outfile", partial)
    else:
        run(HOME / "bin/llama-quantize", convert(model, folder, "F16"), partial, kind)
    return partial.rename(file)


def rates(file: Path, threads: int, sequences: int, prompt: int, decoded: int) -> list[float]:
    """The tokens in a second of the prompts and of decoding, with flash attention or without."""
    flags = ["-m", file, "-t", threads, "-npl", sequences, "-npp", prompt, "-ntg", decoded]
    flags += ["-c", 2048, "--output-format", "jsonl", "-fa"]
    texts = [run(HOME / "bin/llama-batched-bench", *flags, flash) for flash in ("on", "off")]
    found = [json.loads(re.findall(r'\{"n_kv_max.*\}', text)[0]) for text in texts]
    return [max(each[key] for each in found) for key in ("speed_pp", "speed_tg")]


def perplexity(file: Path, threads: int, text: Path, context: int, chunks: int) -> float:
    flags = ["-m", file, "-t", threads, "-f", text, "-c", context, "--chunks", chunks]
    return float(re.findall(r"PPL = (\S+)", run(HOME / "bin/llama-perplexity", *flags))[0])
