"""Fills a folder that checks and times kiln on another machine's GPU."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.bundle import conformance, decoder, tiles, workloads
from benchmarks.bundle.manifest import Case
from benchmarks.bundle.packing import Packer
from benchmarks.gpu.commands import KilnError

TARGETS = ["cuda:sm_80", "cuda:sm_90", "cuda:sm_90a"]
CONFORMANCE = Path(__file__).resolve().parents[3] / "shared" / "conformance" / "check.py"
RANDOM_PROGRAMS = 300
MOST_BYTES = 60e6


def fill(packer: Packer, bundle: Path, recordings: Path) -> None:
    notes = []
    makers: list[Callable[[], Case]] = [partial(decoder.case, packer, n) for n in (300, 5)]
    makers += tiles.cases(packer)
    if CONFORMANCE.exists():
        for folder in conformance.record(CONFORMANCE, packer.kiln, recordings):
            name = f"conformance/{folder.relative_to(recordings)}"
            makers.append(partial(conformance.convert, packer, name, folder))
    else:
        notes.append("The bundle has no conformance cases: they were not beside the checkout.")
    makers += [partial(packer.random_case, seed) for seed in range(RANDOM_PROGRAMS)]

    cases: list[Case] = []
    left_out: Counter[str] = Counter()
    pool = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
    try:
        for making in [pool.submit(maker) for maker in makers]:
            try:
                cases.append(making.result())
            except conformance.LeftOutError as reason:
                left_out[str(reason)] += 1
        races = list(pool.map(packer.race, workloads.NAMES))
    finally:
        pool.shutdown(cancel_futures=True)
    notes += [f"The bundle lacks {n} conformance cases that {why}." for why, n in left_out.items()]
    packer.finish(bundle, cases, races, notes)
    groups = ", ".join(f"{n} {group}" for group, n in Counter(c.group for c in cases).items())
    timed = sum(len(race.modules) for race in races)
    print(f"Cases: {groups}. To time: {timed} modules of {len(races)} workloads.", *notes, sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-bundle", description=__doc__)
    parser.add_argument("targets", nargs="*", default=TARGETS, metavar="TARGET")
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--twins", type=Path, help="fill this folder for the driver's double")
    options = parser.parse_args()
    for target in options.targets:
        if not target.startswith(("cuda:", "hip:")) or "," in target:
            parser.error(f"'{target}' is not one GPU's target, such as cuda:sm_90 or hip:gfx942")
    if options.twins:
        options.twins.mkdir(parents=True, exist_ok=True)

    bundle = options.build / "gpu-bundle"
    with tempfile.TemporaryDirectory() as contents, tempfile.TemporaryDirectory() as recordings:
        packer = Packer(options.build.resolve(), options.targets, Path(contents), options.twins)
        try:
            fill(packer, bundle, Path(recordings))
        except KilnError as error:
            sys.exit(str(error))
    size = sum(file.stat().st_size for file in bundle.rglob("*") if file.is_file())
    print(f"Copy {bundle}/ ({size / 1e6:.0f} MB) to the machine, and run `python3 run.py` in it.")
    if size > MOST_BYTES:
        sys.exit(f"that is more than {MOST_BYTES / 1e6:.0f} MB: name fewer targets")


if __name__ == "__main__":
    main()
