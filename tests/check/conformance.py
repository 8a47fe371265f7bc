#!/usr/bin/env python3
"""Stands in for `kiln` under a conformance runner, and checks each program that it runs.

    KILN=build/kiln check.py --kiln tests/check/conformance.py 'core/*'

A `kiln run` that succeeds is followed by `kiln check` on the same inputs, and fails if that names
a wrong stage or cannot finish. Some cases read out of range on purpose, so that report is let pass.
"""

import itertools
import os
import subprocess
import sys
import tempfile

RUN_ONLY_FLAGS = ("--output", "--threads")


def main() -> int:
    kiln = os.environ["KILN"]
    arguments = sys.argv[1:]
    if status := subprocess.run([kiln, *arguments], check=False).returncode:
        return status
    kept = [
        argument
        for before, argument in itertools.pairwise(arguments)
        if argument not in RUN_ONLY_FLAGS and before not in RUN_ONLY_FLAGS
    ]
    with tempfile.TemporaryDirectory() as folder:
        command = [kiln, "check", *kept, "--reproducer", folder]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    failure = done.stdout.partition("FAILED: ")[2]
    if done.returncode == 0 or (failure.startswith("a read") and "FAILED" not in failure):
        return 0
    print(failure or done.stderr or f"kiln check: exit {done.returncode}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
