"""Supervises a process that answers requests, and replaces it after a fault, a crash or a hang.

worker.cpp describes the requests and the answers.
"""

from __future__ import annotations

import contextlib
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

NOT_RUN = "not run"
ANSWER = re.compile(rb"^@ (\w+)(.*)\n", re.MULTILINE)


class Deadline:
    """The end of the run, or of a part of it."""

    def __init__(self, seconds: float, whole: Deadline | None = None) -> None:
        self.end = time.monotonic() + seconds
        self.whole = whole

    def left(self) -> float:
        own = self.end - time.monotonic()
        return min(own, self.whole.left()) if self.whole else own

    def share(self, fraction: float) -> Deadline:
        return Deadline(fraction * self.left(), self)

    def expire(self) -> None:
        self.end = 0


@dataclass
class Answer:
    status: str  # "done", "assertion", "fault" or NOT_RUN
    words: list[str] = field(default_factory=list)
    text: str = ""  # whatever else the process wrote


class Worker:
    def __init__(self, command: Sequence[str | Path], patience: float) -> None:
        """A request that takes more than `patience` seconds has hung."""
        self.command = command
        self.patience = patience
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def ask(self, deadline: Deadline, *request: object) -> Answer:
        if deadline.left() <= 0:
            return Answer(NOT_RUN)
        if self.process is None:
            # In a group of its own, it gets no Ctrl-C, and its children can be ended with it.
            self.process = subprocess.Popen(
                self.command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError):  # listening finds out how it ended
            self.process.stdin.write("\t".join(map(str, request)).encode() + b"\n")
        answer = self._listen(deadline)
        if answer.status not in ("done", "assertion"):
            self.stop()
        return answer

    def stop(self) -> int | None:
        """Returns the exit status, unless the process is stuck in the driver."""
        process, self.process = self.process, None
        if process is None:
            return None
        assert process.stdin and process.stdout
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stdin.close()
        process.stdout.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3)
        return process.returncode

    def _listen(self, deadline: Deadline) -> Answer:
        assert self.process and self.process.stdout
        hang = Deadline(self.patience)
        heard = b""
        while not (found := ANSWER.search(heard)):
            if hang.left() <= 0:
                return Answer("fault", text=f"no answer in {self.patience:g} s")
            if deadline.left() <= 0:
                return Answer(NOT_RUN, text="cut short")
            if not select.select([self.process.stdout], [], [], 0.1)[0]:
                continue
            if not (more := self.process.stdout.read(1 << 16)):
                last = heard.decode(errors="replace").strip()[-400:]
                return Answer("fault", text=f"the process ended with status {self.stop()} {last}")
            heard += more
        text = heard[: found.start()].decode(errors="replace").strip()
        return Answer(found[1].decode(), found[2].decode().split(), text)
