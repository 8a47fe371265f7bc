"""What a bundle holds. Paths are those within its archive."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

ARCHIVE = "contents.zip"
MANIFEST = "manifest.json"


@dataclass
class Module:
    path: str
    # Several, if their code is the same. The GPUs that run any of them all run the first.
    targets: list[str]
    schedule: str = "default"


@dataclass
class Case:
    """One call. Its name is also the folder of its files."""

    name: str
    # Each is a file in that folder, "random", or the size of a dimension, as in "rows=7".
    inputs: list[str]
    # Whether it fails an assertion.
    outcome: Literal["returns", "fails", "may fail"] = "returns"
    results: int = 0
    # With one, the folder has the CPU's results. An element may have this relative error, and the
    # norm a quarter of it. With none, the folder has the bounds of each element.
    tolerance: float | None = None
    modules: list[Module] = field(default_factory=list)

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]


@dataclass
class Race:
    """A workload to time. Its inputs and results are too large to store, so the run makes them."""

    name: str
    modules: list[Module] = field(default_factory=list)


@dataclass
class Manifest:
    version: str
    targets: list[str]
    cases: list[Case] = field(default_factory=list)
    races: list[Race] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on what was left out

    def save(self, folder: Path) -> None:
        (folder / MANIFEST).write_text(json.dumps(asdict(self)))

    @staticmethod
    def load(folder: Path) -> Manifest:
        saved = json.loads((folder / MANIFEST).read_text())
        for entry in saved["cases"] + saved["races"]:
            entry["modules"] = [Module(**module) for module in entry["modules"]]
        saved["cases"] = [Case(**case) for case in saved["cases"]]
        saved["races"] = [Race(**race) for race in saved["races"]]
        return Manifest(**saved)
