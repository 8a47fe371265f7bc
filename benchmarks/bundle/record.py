#!/usr/bin/env python3
"""Stands in for the `kiln` that $KILN names, and notes a call beside the files that it uses."""

import json
import os
import subprocess
import sys
from pathlib import Path


def main() -> int:
    words = sys.argv[1:]
    status = subprocess.run([os.environ["KILN"], *words], check=False).returncode
    files = [Path(word) for word in words if word.endswith(".npy")]
    # A case may be called again with other flags.
    if files and not (note := files[0].with_name("call.json")).exists():
        note.write_text(json.dumps({"words": words, "status": status}))
    return status


if __name__ == "__main__":
    sys.exit(main())
