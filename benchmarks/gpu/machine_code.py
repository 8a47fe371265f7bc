"""Compares kiln's machine code with Triton's, for the same chip and tile. It needs no GPU."""

from __future__ import annotations

import argparse
import collections
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from benchmarks.gpu import triton_kernels
from benchmarks.gpu.programs import attention, product, rms_norm, softmax
from benchmarks.measure import report

TOOLS = Path(triton.__file__).parent / "backends" / "nvidia" / "bin"
SIZE = 4096


def output_of(*command: object) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(done.stderr)
    return done.stdout + done.stderr


@dataclass
class Code:
    opcodes: list[str]  # of the main loop or, if there is none, of the usual path
    registers: int
    spilled_bytes: int


def usual_opcodes(listing: str) -> list[str]:
    """The shortest loop that multiplies matrices, or else all up to the exit before any call."""
    lines = re.findall(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?U?P\w+ )?([A-Z0-9_.]+)([^;]*);", listing)
    numbers = {int(address, 16): number for number, (address, _, _) in enumerate(lines)}
    opcodes = [opcode for _, opcode, _ in lines]
    loops = [
        opcodes[numbers[int(operands.split()[-1], 16)] : number + 1]
        for number, (_, opcode, operands) in enumerate(lines)
        if opcode.startswith("BRA")
    ]
    # A retry may branch back from past the end.
    multiplying = [loop for loop in loops if "MMA" in " ".join(loop) and "EXIT" not in loop]
    if multiplying:
        return min(multiplying, key=len)
    return opcodes[: max(k for k, opcode in enumerate(opcodes) if opcode == "EXIT") + 1]


def assemble(ptx: str, chip: str, folder: Path) -> Code:
    (folder / "code.ptx").write_text(ptx)
    log = output_of(
        TOOLS / "ptxas-blackwell", "-v", "-arch", chip, folder / "code.ptx", "-o", folder / "code"
    )
    assert "Performance Loss" not in log, log
    listing = output_of(TOOLS / "cuobjdump", "-sass", folder / "code")
    numbers = [
        int(re.findall(form, log)[0]) for form in (r"Used (\d+) reg", r"(\d+) bytes spill st")
    ]
    return Code(usual_opcodes(listing), *numbers)


def triton_ptx(kernel: Any, types: list[str], chip: str, sizes: list[int], **options: int) -> str:
    names = kernel.arg_names
    signature = dict(zip(names, types + ["constexpr"] * len(sizes), strict=True))
    aligned = {(k,): [["tt.divisibility", 16]] for k, kind in enumerate(types) if kind[0] == "*"}
    source = ASTSource(
        kernel, signature, dict(zip(names[len(types) :], sizes, strict=True)), aligned
    )
    target = GPUTarget("cuda", int(chip[3:].rstrip("a")), 32)
    return str(triton.compile(source, target=target, options=options).asm["ptx"])


def peers(name: str, chip: str, schedule: dict[str, int], warps: int) -> Iterator[str]:
    """Triton's PTX for the tile of `schedule`, in each way that suits the chip."""
    options = {
        "enable_fp_fusion": True,
        "num_warps": warps,
        "num_stages": max(schedule.get("stages", 2), 2),
    }

    def tiles(kind: str, *shapes: tuple[int, int]) -> list[str]:
        return [f"tensordesc<{kind}[{rows}, {columns}]>" for rows, columns in shapes]

    if name == "product":
        m, n, k = (schedule[key] for key in ("block_rows", "block_columns", "block_k"))
        sizes = [SIZE, m, n, k]
        yield triton_ptx(triton_kernels.product, ["*bf16"] * 3, chip, sizes, **options)
        if chip == "sm_90a":
            types = tiles("bf16", (m, k), (k, n), (m, n))
            yield triton_ptx(triton_kernels.product_by_tma, types, chip, sizes, **options)
    elif name.startswith("attention"):
        d, m, n = int(name.split()[-1]), schedule["block_q"], schedule["block_k"]
        sizes = [SIZE, d, m, n]
        yield triton_ptx(triton_kernels.attention, ["*fp16"] * 4, chip, sizes, **options)
        if chip == "sm_90a":
            types = tiles("fp16", (m, d), (n, d), (n, d), (m, d))
            yield triton_ptx(triton_kernels.attention_by_tma, types, chip, sizes, **options)
    elif name == "softmax":
        yield triton_ptx(triton_kernels.softmax, ["*fp32"] * 2, chip, [SIZE], **options)
    else:
        yield triton_ptx(triton_kernels.rms_norm, ["*bf16"] * 3, chip, [SIZE], **options)


# Each at full size, and with so many steps in its main loop for the simulator.
PROGRAMS: dict[str, tuple[str, Callable[[int], str]]] = {
    "product": (product(SIZE, SIZE, SIZE), lambda steps: product(128, 256, steps)),
    "attention, 64": (attention(32, SIZE, 64), lambda steps: attention(1, 128, 64, keys=steps)),
    "attention, 128": (attention(32, SIZE, 128), lambda steps: attention(1, 128, 128, keys=steps)),
    "softmax": (softmax(SIZE, SIZE), lambda steps: softmax(steps // 8, SIZE)),
    "RMSNorm": (rms_norm(SIZE, SIZE), lambda steps: rms_norm(steps // 8, SIZE)),
}


def count_conflicts(kiln: Path, text: str, chip: str, choices: str, folder: Path) -> int:
    """The cycles of shared memory that the simulator finds lost, with the full size's choices."""
    program, schedule = folder / "small.kiln", folder / "small.schedule"
    program.write_text(text)
    target = f"--target=sim:{chip}"
    own = output_of(kiln, "compile", program, target, "--emit=schedule", "-o", "-")
    kept = dict(re.findall(r"(block_\w+|stages|team|threads) = (\d+)", choices), split_k="0")
    own = re.sub(r"(\w+) = \d+", lambda m: f"{m[1]} = {kept[m[1]]}" if m[1] in kept else m[0], own)
    schedule.write_text(re.sub(r".*merge\..*\n", "", own))
    call = [kiln, "bench", program, target, "--input=random", "--schedule", schedule, "--json"]
    return int(json.loads(output_of(*call))["launches"][0]["bank_conflicts"])


def compare(kiln: Path, name: str, chip: str, folder: Path, shows_opcodes: bool) -> list[str]:
    program = folder / "program.kiln"
    program.write_text(PROGRAMS[name][0])
    emit = [kiln, "compile", program, f"--target=cuda:{chip}", "-o", "-"]
    choices = output_of(*emit, "--emit=schedule")
    schedule = {key: int(value) for key, value in re.findall(r"(\w+) = (\d+)", choices)}
    ptx = output_of(*emit, "--emit=asm")
    threads = int(re.findall(r"reqntid (\d+)", ptx)[0]) - (128 if "cp.async.bulk" in ptx else 0)
    own = assemble(ptx, chip, folder)
    others = [
        assemble(text, chip, folder)
        for text in peers(name, chip, schedule, schedule.get("team", threads) // 32)
    ]
    best = min(others, key=lambda code: len(code.opcodes))
    short, long = (
        count_conflicts(kiln, PROGRAMS[name][1](steps), chip, choices, folder)
        for steps in (256, 512)
    )
    for code in (own, best) if shows_opcodes else ():
        print(
            dict(collections.Counter(opcode.split(".")[0] for opcode in code.opcodes).most_common())
        )
    return [
        f"{name} on {chip}",
        f"{len(own.opcodes)} / {len(best.opcodes)} = {len(own.opcodes) / len(best.opcodes):.2f}",
        f"{own.registers} / {best.registers}",
        f"{own.spilled_bytes} / {best.spilled_bytes}",
        str(long - short),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--chips", nargs="+", default=["sm_80", "sm_90a"])
    parser.add_argument(
        "--opcodes", action="store_true", help="also count each kind of instruction"
    )
    report.add_write_option(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            compare(options.build / "kiln", name, chip, Path(folder), options.opcodes)
            for name in PROGRAMS
            for chip in (
                options.chips if "att" in name or name == "product" else options.chips[-1:]
            )
        ]
    heading = ["kiln / Triton", "Instructions", "Registers", "Spilled bytes", "kiln's conflicts"]
    remark = f"Compiled and simulated, not run. Triton {report.versions_of('triton')['triton']}."
    report.publish(options.write, "triton", [[heading, *rows]], remark)


if __name__ == "__main__":
    main()
