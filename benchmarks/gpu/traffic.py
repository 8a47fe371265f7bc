"""Checks, by the simulator's counts, that the memory-bound workloads waste few bytes on a GPU."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.gpu.commands import KilnError, bench, make_workload, save_inputs
from benchmarks.kernels.suite import GROUPS, MEMORY, program_of

MOST_MOVED = 1.1  # times the least bytes
MOST_MOVED_IF_SPLIT = 1.6  # rows that workgroups share are read twice, and written once
LEAST_USED = 0.9  # of each transaction
SECTOR_BYTES = 32


def check(name: str, kiln: Path, target: str) -> bool:
    """Prints a row of the table."""
    workload = make_workload(name)
    with tempfile.TemporaryDirectory() as folder:
        inputs = save_inputs(workload, Path(folder))
        launches = bench([kiln, "bench", program_of(name), "--target", target, *inputs])["launches"]
    requested, sectors, uncached, shared, conflicts = (
        sum(launch[count] for launch in launches)
        for count in (
            "requested_bytes",
            "transaction_bytes",
            "uncached_bytes",
            "shared_accesses",
            "bank_conflicts",
        )
    )
    # No GPU can fetch less than a sector, so the rest of a lone element's sector is no waste.
    unavoidable = workload.lone_elements * (SECTOR_BYTES - workload.inputs[0].itemsize)
    least = workload.least_bytes + unavoidable
    moved, used = uncached / least, (requested + unavoidable) / sectors
    # Several kernels that lead to a result as large as the input must each read the input.
    written = sum(r.exact.size * np.dtype(r.dtype).itemsize for r in workload.results)
    is_split = len(launches) > 1 and written > least / 3
    most = MOST_MOVED_IF_SPLIT if is_split else MOST_MOVED
    is_met = moved <= most and used >= LEAST_USED
    print(
        f"| {name} | {target} | {moved:.2f} | {(requested + unavoidable) / least:.2f} | {used:.0%} "
        f"| {conflicts / max(shared, 1):.0%} | {'ok' if is_met else 'MISSED'} |",
        flush=True,
    )
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench --traffic", description=__doc__)
    parser.add_argument("workloads", nargs="*", help="default: all that are memory-bound")
    parser.add_argument("--build", type=Path, default=Path("build"), help=argparse.SUPPRESS)
    parser.add_argument("--target", default="sim:sm_90")
    options = parser.parse_args()
    names = options.workloads or [name for name, group in GROUPS.items() if group == MEMORY]

    print("| Workload | Target | Moved / least | Requested / least | Used | Conflicts | |")
    print("|---|---|--:|--:|--:|--:|---|")
    try:
        verdicts = [check(name, options.build / "kiln", options.target) for name in names]
    except KilnError as error:
        sys.exit(str(error))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
