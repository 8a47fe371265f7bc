"""What the GPU scripts share: the race's workloads, and running one through a kiln command."""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import numpy as np

# The workloads name PyTorch only in expressions. A script that runs those imports it first.
if "torch" not in sys.modules:
    sys.modules.update(dict.fromkeys(("torch", "torch.nn", "torch.nn.functional"), MagicMock()))

from benchmarks.kernels import attention, products  # noqa: F401 (they register their workloads)
from benchmarks.kernels.suite import WORKLOADS, Workload

Command = Sequence[str | Path]


class KilnError(Exception):
    pass


def make_workload(name: str) -> Workload:
    if name not in WORKLOADS:
        sys.exit(f"there is no workload '{name}'; the workloads are: {', '.join(WORKLOADS)}")
    return WORKLOADS[name](np.random.default_rng(0))


def output_of(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise KilnError(done.stderr.strip() or f"exit status {done.returncode}")
    return done.stdout


def save_inputs(workload: Workload, folder: Path) -> list[str]:
    """Returns the flags that name the files."""
    for position, array in enumerate(workload.inputs):
        np.save(folder / f"in{position}.npy", array)
    return [f"--input={folder}/in{position}.npy" for position in range(len(workload.inputs))]


def bench(command: Command) -> Any:
    return json.loads(output_of([*command, "--json"]))
