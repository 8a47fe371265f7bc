"""Runs the stored cases on several workers, since the driver is slow to compile each module."""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.bundle.findings import FAULT, RIGHT, WRONG, Findings, Trial
from benchmarks.bundle.judge import mismatch
from benchmarks.bundle.manifest import Case
from benchmarks.bundle.worker import NOT_RUN, Answer, Deadline, Worker


def verdict(case: Case, answer: Answer, stored: Path, results: Path) -> tuple[str, str]:
    if answer.status in (FAULT, NOT_RUN):
        return answer.status, answer.text
    if answer.status == "assertion":
        return (WRONG, answer.text) if case.outcome == "returns" else (RIGHT, "")
    if case.outcome == "fails":
        return WRONG, "an assertion that must fail did not"
    wrong = mismatch(case, stored, results, answer.words)
    return (WRONG, wrong) if wrong else (RIGHT, "")


def check(worker: Worker, deadline: Deadline, contents: Path, case: Case, trial: Trial) -> None:
    stored = contents / case.name
    inputs = [stored / word if word.endswith(".npy") else word for word in case.inputs]
    with tempfile.TemporaryDirectory(dir=contents) as results:
        answer = worker.ask(deadline, "run", contents / trial.module.path, results, *inputs)
        trial.status, trial.detail = verdict(case, answer, stored, Path(results))


def check_all(
    findings: Findings,
    contents: Path,
    new_worker: Callable[[], Worker],
    workers: int,
    deadline: Deadline,
) -> None:
    # The modules to time are loaded too, so that the one worker that times them finds them cached.
    jobs: deque[tuple[Case | None, Trial]] = deque(findings.checks)
    jobs += [(None, trial) for race in findings.races for trial in race.trials]

    def work() -> None:
        with new_worker() as worker:
            while deadline.left() > 0:
                try:
                    case, trial = jobs.popleft()
                except IndexError:
                    return
                if case:
                    check(worker, deadline, contents, case, trial)
                else:
                    worker.ask(deadline, "load", contents / trial.module.path)

    with ThreadPoolExecutor(workers) as pool:
        for running in [pool.submit(work) for _ in range(workers)]:
            running.result()
