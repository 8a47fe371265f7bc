"""What a run has found so far. Everything starts as not run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmarks.bundle.manifest import Case, Manifest, Module
from benchmarks.bundle.worker import NOT_RUN

RIGHT, WRONG, FAULT = "right", "wrong", "fault"


@dataclass
class Trial:
    """Of one module."""

    module: Module
    targets: list[str]  # those of the module's that this GPU runs
    status: str = NOT_RUN
    detail: str = ""
    seconds: float | None = None


@dataclass
class Times:
    """Of one workload."""

    name: str
    trials: list[Trial]
    flops: int = 0
    least_bytes: int = 0
    copy_rate: float | None = None  # bytes per second, if memory is what limits it
    peers: dict[str, float] = field(default_factory=dict)  # seconds, by "eager" or "compiled"


class Findings:
    def __init__(self, manifest: Manifest, machine: str, refusals: dict[str, str]) -> None:
        """`refusals` say why the GPU cannot run a target."""
        self.manifest = manifest
        self.machine = machine
        self.targets = [target for target in manifest.targets if target not in refusals]
        self.notes = [f"`{target}` was skipped: {why}" for target, why in refusals.items()]
        self.checks: list[tuple[Case, Trial]] = [
            (case, trial) for case in manifest.cases for trial in self._trials(case.modules)
        ]
        self.races = [Times(race.name, self._trials(race.modules)) for race in manifest.races]

    def _trials(self, modules: list[Module]) -> list[Trial]:
        trials = (Trial(each, [t for t in each.targets if t in self.targets]) for each in modules)
        return [trial for trial in trials if trial.targets]

    def named_trials(self) -> Iterator[tuple[str, Trial]]:
        yield from ((case.name, trial) for case, trial in self.checks)
        yield from ((race.name, trial) for race in self.races for trial in race.trials)

    def count(self, *statuses: str) -> int:
        return sum(trial.status in statuses for _, trial in self.named_trials())

    def exit_status(self) -> int:
        if self.count(WRONG, FAULT):
            return 1
        return 2 if self.count(NOT_RUN) or not self.count(RIGHT) else 0
