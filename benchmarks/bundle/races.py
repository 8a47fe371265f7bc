"""Checks and times each schedule of each workload, one at a time."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.bundle import workloads
from benchmarks.bundle.findings import RIGHT, WRONG, Findings, Times
from benchmarks.bundle.worker import Answer, Deadline, Worker
from benchmarks.kernels.suite import Array, Workload

# Below this, it is memory that limits a workload.
MOST_FLOPS_PER_BYTE = 8


def same_bits(these: Sequence[Array], those: Sequence[Array]) -> bool:
    return [each.tobytes() for each in these] == [each.tobytes() for each in those]


def race(
    times: Times, workload: Workload, folder: Path, contents: Path, worker: Worker, end: Deadline
) -> None:
    times.flops, times.least_bytes = workload.flops, workload.least_bytes
    inputs = [folder / f"in{position}.npy" for position in range(len(workload.inputs))]
    for path, array in zip(inputs, workload.inputs, strict=True):
        np.save(path, array)
    accepted: list[Array] = []  # most schedules give the same bits, and judging them is slow
    for trial in times.trials:
        answer = worker.ask(end, "time", contents / trial.module.path, folder, *inputs)
        if answer.status != "done":
            trial.status = WRONG if answer.status == "assertion" else answer.status
            trial.detail = answer.text
            continue
        got = [
            np.load(folder / f"out{position}.npy").view(result.dtype)
            for position, result in enumerate(workload.results)
        ]
        pairs = zip(workload.results, got, strict=True)
        wrong = 0 if same_bits(got, accepted) else sum(r.count_wrong(x) for r, x in pairs)
        if wrong:
            trial.status, trial.detail = WRONG, f"{wrong} elements are wrong"
        else:
            trial.status, trial.seconds, accepted = RIGHT, float(answer.words[-1]), got
    if times.flops < MOST_FLOPS_PER_BYTE * times.least_bytes:
        answer = worker.ask(end, "copy", times.trials[0].targets[0], times.least_bytes)
        times.copy_rate = float(answer.words[0]) if answer.status == "done" else None


def race_all(findings: Findings, contents: Path, worker: Worker, deadline: Deadline) -> None:
    races = [times for times in findings.races if times.trials]
    if not races or deadline.left() <= 0:
        return
    # NumPy takes seconds over some references, so it works one workload ahead.
    pool = ThreadPoolExecutor(1)
    coming = pool.submit(workloads.make, races[0].name)
    for done, times in enumerate(races):
        if deadline.left() <= 0:
            break
        workload = coming.result()
        if done + 1 < len(races):
            coming = pool.submit(workloads.make, races[done + 1].name)
        # One whose kernels hang must leave time for the others.
        own = deadline.share(min(1, 6 / (len(races) - done)))
        with tempfile.TemporaryDirectory(dir=contents) as folder:
            race(times, workload, Path(folder), contents, worker, own)
    pool.shutdown(wait=False)


def cause(answer: Answer) -> str:
    """Warnings and a traceback may come before it."""
    return answer.text.rpartition("\n")[2] or "there was no time"


def race_peers(findings: Findings, peer: Worker, deadline: Deadline) -> None:
    answer = peer.ask(deadline, "version")
    if answer.status != "done":
        findings.notes.append(f"PyTorch was not timed: {cause(answer)}")
        return
    findings.notes.append(f"The peer is PyTorch {answer.words[0]}.")
    for mode in ("eager", "compiled"):  # compiling is slow, so it comes last
        for times in findings.races:
            answer = peer.ask(deadline, mode, times.name)
            if answer.status == "done" and answer.words:
                times.peers[mode] = float(answer.words[0])
            elif answer.status == "fault":
                findings.notes.append(f"PyTorch ({mode}) failed on {times.name}: {cause(answer)}")
    if deadline.left() <= 0:
        findings.notes.append("The time ran out before PyTorch had finished.")
