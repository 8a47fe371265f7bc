#!/usr/bin/env python3
"""Stands in for `kiln` under a conformance runner, and runs each program again as a saved module.

    KILN=build/kiln check.py --kiln tests/runtime/conformance.py 'core/*'

A `kiln run` is followed by `kiln compile` and by the `kiln-run` that lies beside it. Both ways must
fail, or both must write the same bytes.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

CALL_FLAGS = ("--input", "--dim", "--threads")


def saved_run(kiln: str, arguments: list[str], folder: Path) -> tuple[int, str, dict[Path, Path]]:
    """Returns the exit status, the message, and the output that stands for each original one."""
    module = str(folder / "module")
    compiling = [kiln, "compile", "-o", module]
    running = [f"{kiln}-run", module]
    outputs: dict[Path, Path] = {}
    rest = iter(arguments)
    for argument in rest:
        if argument == "--output":
            output = outputs[Path(next(rest))] = folder / f"{len(outputs)}.npy"
            running += [argument, str(output)]
        elif argument in CALL_FLAGS:
            running += [argument, next(rest)]
        else:
            compiling.append(argument)
    for command in (compiling, running):
        done = subprocess.run(command, capture_output=True, check=False)
        if done.returncode != 0:
            break
    return done.returncode, done.stderr.decode(errors="replace"), outputs


def main() -> int:
    kiln = os.environ["KILN"]
    direct = subprocess.run([kiln, *sys.argv[1:]], check=False).returncode
    with tempfile.TemporaryDirectory() as folder:
        status, message, outputs = saved_run(kiln, sys.argv[2:], Path(folder))
        if status != direct:
            print(f"as a saved module, exit {status}, not {direct}: {message}", file=sys.stderr)
            return 3
        if status == 0 and any(
            old.read_bytes() != new.read_bytes() for old, new in outputs.items()
        ):
            print("as a saved module, the bits differ", file=sys.stderr)
            return 3
    return direct


if __name__ == "__main__":
    sys.exit(main())
