"""Turns the calls that a conformance runner makes into cases."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.bundle.manifest import Case
from benchmarks.bundle.packing import Packer, Source
from benchmarks.gpu.commands import KilnError

MOST_BYTES = 1 << 20  # of a case's inputs and results
ORACLE_SECONDS = 20
# For the CPU's results, by the bytes of an element.
TOLERANCES = {1: 2**-2, 2: 2**-5, 4: 1e-4, 8: 1e-9}


class LeftOutError(Exception):
    """Its text completes "cases that ..."."""


def record(runner: Path, kiln: Path, folder: Path) -> list[Path]:
    """Runs the cases on the CPU, and returns the folder of each."""
    stand_in = Path(__file__).with_name("record.py")
    environment = {**os.environ, "KILN": str(kiln)}
    command = [sys.executable, runner, "--kiln", stand_in, "--keep", folder]
    if subprocess.run(list(map(str, command)), env=environment).returncode != 0:
        sys.exit("the conformance cases fail on the CPU")
    return sorted(note.parent for note in folder.rglob("call.json"))


def convert(packer: Packer, name: str, recorded: Path) -> Case:
    call = json.loads((recorded / "call.json").read_text())
    words: list[str] = call["words"]

    def values(flag: str) -> list[str]:
        return [words[at + 1] for at, word in enumerate(words) if word == flag]

    source = Source(Path(words[1]), "".join(values("--entry")), "--strict-fp" in words)
    inputs = [Path(file) for file in values("--input")]
    outputs = [Path(file) for file in values("--output")] if call["status"] == 0 else []
    if sum(file.stat().st_size for file in inputs + outputs) > MOST_BYTES:
        raise LeftOutError("are large")
    folder = packer.folder(name)
    for file in inputs:
        shutil.copy(file, folder)
    names = [file.name for file in inputs]
    try:
        case = packer.permit(name, source, names, ORACLE_SECONDS)
    except (KilnError, subprocess.TimeoutExpired):
        case = Case(name, names, results=len(outputs))
        for file in outputs:
            shutil.copy(file, folder)
            case.tolerance = max(case.tolerance or 0, TOLERANCES[np.load(file).itemsize])
    if call["status"] != 0 and case.outcome == "returns":
        raise LeftOutError("are refused before any kernel runs")
    case.modules = packer.own_modules(name, source)
    return case
