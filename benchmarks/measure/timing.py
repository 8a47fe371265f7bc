"""How every race times a call."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

# The peers allocate results and temporaries in every call. With these settings malloc serves them
# from one heap of huge pages that it never gives back, so a warm call takes no page fault.
MALLOC_SETTINGS = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", "arena_max=1", "mmap_max=0", f"trim_threshold={1 << 40}")
)

WARM_UP_SECONDS = 0.02
TURN_SECONDS = 0.06
LEAST_CALLS = 3


def wait_for_idle_threads() -> None:
    """Every thread pool spins for a while after a call, and would slow the next contender."""
    pause = 0.01
    for _ in range(200):
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < pause / 10:
            return
    sys.exit("race: a contender's threads never sleep; is OMP_WAIT_POLICY set to active?")


def time_calls(call: Callable[[], Any], seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < LEAST_CALLS or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def restart_with_malloc_settings(build: Path, **settings: str) -> None:
    if os.environ.get("GLIBC_TUNABLES") != MALLOC_SETTINGS:  # glibc reads them at start-up
        environment = {**os.environ, **settings, "GLIBC_TUNABLES": MALLOC_SETTINGS}
        # oneDNN may need a newer C++ library than the system's, and a process has only one.
        if (newer := build / "benchmarks/onednn/lib/libstdc++.so.6").exists():
            environment["LD_PRELOAD"] = f"{newer.resolve()} {os.environ.get('LD_PRELOAD', '')}"
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
