"""Schedules near kiln's own, made by editing what `--emit schedule` prints."""

from __future__ import annotations

import re
from collections.abc import Iterator

# A float scales kiln's own number, an integer replaces it, and "not" turns a flag over.
Edit = float | int | str

EDITS: list[tuple[str, Edit]] = [
    ("warpgroups", "not"),
    ("producer", "not"),
    ("persistent", "not"),
    ("block_rows", 0.5),
    ("block_rows", 2.0),
    ("block_columns", 0.5),
    ("block_columns", 2.0),
    ("block_q", 0.5),
    ("block_q", 2.0),
    ("block_k", 0.5),
    ("block_k", 2.0),
    ("stages", 3),
    ("stages", 4),
    ("team", 0.5),
    ("team", 2.0),
    ("threads", 0.5),
    ("threads", 2.0),
    ("turns", 4),
]
CHOICE = re.compile(r"\s*((?:\w+\.)*)(\w+) = (.*)")


def edited(value: str, edit: Edit) -> str:
    if edit == "not":
        return "false" if value == "true" else "true"
    return str(int(int(value) * edit) if isinstance(edit, float) else edit)


def variants(schedule: str) -> Iterator[tuple[str, str]]:
    """Each one's name and text. It leaves the other choices to kiln, and may not be legal."""
    for choice, edit in EDITS:
        lines, changes = [], []
        for line in schedule.splitlines():
            if not (found := CHOICE.fullmatch(line)):
                lines.append(line)
                continue
            prefix, name, value = found.groups()
            if name == choice and "merge." not in prefix and edited(value, edit) != value:
                changes.append(f"{name} = {edited(value, edit)}")
                lines.append(prefix + changes[-1])
        if changes:
            yield ", ".join(dict.fromkeys(changes)), "\n".join(lines)
