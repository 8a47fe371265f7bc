"""How far kiln's own schedules are from what a search finds, on a seeded sample of the gallery."""

from __future__ import annotations

import argparse
import random
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import gallery
from benchmarks.measure import report


def tune(kiln: Path, name: str, folder: Path, seconds: float) -> tuple[int, float, str]:
    """The schedules tried, the speed-up, and what changed. The schedule stays in `folder`."""
    program = gallery.PROGRAMS[name]
    generator = np.random.default_rng(0)
    inputs = [given.draw(generator) for given in program.inputs]
    source = program.exported(inputs, folder)
    schedule = source.with_suffix(".schedule")
    command = [kiln, "tune", source, f"--seconds={seconds}", "-o", schedule]
    with tempfile.TemporaryDirectory() as scratch:
        for number, array in enumerate(inputs):
            np.save(file := Path(scratch, f"{number}.npy"), array)
            command += ["--input", file]
        finished = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    summary = re.search(r"(\d+) schedules .*\(([\d.]+)x\)", finished.stderr)
    if not summary:
        raise SystemExit(f"tuning: {name}: {finished.stderr}")
    changes = re.findall(r"^ *(.*?) *// tuned", schedule.read_text(), re.MULTILINE)
    return int(summary[1]), float(summary[2]), "; ".join(changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROGRAM", help="instead of a sample")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    if unknown := set(options.names) - set(gallery.PROGRAMS):
        parser.error(f"no program {unknown.pop()}; there are {', '.join(gallery.PROGRAMS)}")
    sample = random.Random(options.seed).sample(sorted(gallery.PROGRAMS), options.count)
    gains = []
    for name in options.names or sample:
        tried, gain, changes = tune(
            options.build / "kiln", name, options.build / "gallery", options.seconds
        )
        gains.append(gain)
        print(f"{name:28} {tried:5} schedules {gain:5.2f}x  {changes}", flush=True)
    near = sum(gain <= 1.1 for gain in gains)
    mean = report.figure(statistics.geometric_mean(gains), "x")
    print(f"{near} of {len(gains)} untuned within 10%; the search gains {mean} in geometric mean")


if __name__ == "__main__":
    main()
