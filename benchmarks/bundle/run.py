#!/usr/bin/env python3
"""Checks and times kiln on this machine's GPU, and writes one report.

It needs NumPy and ml_dtypes. If PyTorch sees the GPU, that and torch.compile are timed too. The
exit status is 1 if anything was wrong, and otherwise 2 if any of kiln's modules was not run.
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from benchmarks.bundle import checks, races, report
from benchmarks.bundle.findings import Findings
from benchmarks.bundle.manifest import ARCHIVE, Manifest
from benchmarks.bundle.worker import Deadline, Worker

HERE = Path(__file__).resolve().parent  # the packer puts this file at the top of the bundle
SECONDS_TO_END = 15  # for stopping the workers and removing their files


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--report", type=Path, default=Path("report.md"), help="default: report.md")
    add("--minutes", type=float, default=8, help="for the whole run; default: 8")
    add("--patience", type=float, default=45, help="seconds until a call has hung; default: 45")
    workers = min(len(os.sched_getaffinity(0)), 12)
    add("--workers", type=int, default=workers, help="processes that share the GPU in the checks")
    add("--no-peers", action="store_true", help="leave out PyTorch")
    options = parser.parse_args()
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    return options


def set_environment(scratch: Path) -> None:
    for name, folder in (("LD_LIBRARY_PATH", HERE / "lib"), ("PYTHONPATH", HERE)):
        os.environ[name] = ":".join(filter(None, (str(folder), os.environ.get(name))))
    # The user's own cache may be off, or too small, and should not fill with these modules.
    os.environ["CUDA_CACHE_DISABLE"] = "0"
    os.environ["CUDA_CACHE_PATH"] = str(scratch / "driver-cache")
    os.environ["CUDA_CACHE_MAXSIZE"] = str(2 << 30)


def survey(manifest: Manifest, worker: Worker, deadline: Deadline) -> Findings:
    machine = worker.ask(deadline, "devices").text
    answers = {target: worker.ask(deadline, "open", target) for target in manifest.targets}
    refusals = {
        target: answer.text or answer.status
        for target, answer in answers.items()
        if answer.words != ["yes"]
    }
    return Findings(manifest, machine, refusals)


def run(options: argparse.Namespace, contents: Path) -> Findings:
    start = time.monotonic()
    deadline = Deadline(60 * options.minutes - SECONDS_TO_END)
    for interrupt in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(interrupt, lambda *_: deadline.expire())

    def new_worker() -> Worker:
        return Worker([HERE / "gpu_worker"], options.patience)

    def save(stage: str) -> None:
        seconds = time.monotonic() - start
        options.report.write_text(report.render(findings, seconds))
        print(f"{seconds:4.0f} s  {stage}", flush=True)

    with new_worker() as worker:
        findings = survey(Manifest.load(HERE), worker, deadline)
    if not findings.targets:
        save("no GPU here runs any target of the bundle:\n" + findings.machine)
        return findings
    try:
        save(f"checking {', '.join(findings.targets)}")
        with zipfile.ZipFile(HERE / ARCHIVE) as archive:
            archive.extractall(contents)
        checks.check_all(findings, contents, new_worker, options.workers, deadline.share(0.5))
        save("timing kiln")
        with new_worker() as worker:
            races.race_all(findings, contents, worker, deadline.share(0.75))
        if not options.no_peers:
            save("timing PyTorch")
            with Worker(
                [sys.executable, "-m", "benchmarks.bundle.peers"], 2 * options.patience
            ) as peer:
                races.race_peers(findings, peer, deadline)
    finally:
        save(f"wrote {options.report}")
    return findings


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        set_environment(Path(scratch))
        findings = run(options, Path(scratch))
    print(report.summary(findings))
    return findings.exit_status()


if __name__ == "__main__":
    sys.exit(main())
