"""Writes what a run found as Markdown."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from benchmarks.bundle.findings import FAULT, RIGHT, WRONG, Findings, Times, Trial
from benchmarks.bundle.worker import NOT_RUN

STATUSES = (RIGHT, WRONG, FAULT, NOT_RUN)


def one_line(text: str) -> str:
    return " ".join(text.split())[:600]


def table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [heads, ["---"] * len(heads), *rows]
    cells = ([one_line(str(cell)).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def micros(seconds: float | None) -> str:
    return f"{seconds * 1e6:.1f}" if seconds else ""


def summary(findings: Findings) -> str:
    verdict = ("All is right", "SOMETHING IS WRONG", "INCOMPLETE")[findings.exit_status()]
    return f"{verdict}: {', '.join(f'{findings.count(each)} {each}' for each in STATUSES)}."


def failures(findings: Findings) -> str:
    rows = [
        (name, ", ".join(trial.targets), trial.module.schedule, trial.status, trial.detail)
        for name, trial in findings.named_trials()
        if trial.status in (WRONG, FAULT)
    ]
    return table(("Case", "Targets", "Schedule", "Status", "What happened"), rows) if rows else ""


def checks(findings: Findings) -> str:
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for case, trial in findings.checks:
        for target in trial.targets:
            counts[case.group, target][trial.status] += 1
    rows = ((*key, *(count[each] for each in STATUSES)) for key, count in counts.items())
    return (
        "A module that is the same for several targets runs once, and counts here for each.\n\n"
        + table(("Cases", "Target", *STATUSES), rows)
    )


def rates(times: Times, seconds: float) -> tuple[str, str]:
    share = times.least_bytes / seconds / times.copy_rate if times.copy_rate else None
    return (
        f"{times.flops / seconds / 1e12:.1f}" if times.flops else "",
        f"{share:.0%} of {times.copy_rate / 1e9:.0f} GB/s" if share and times.copy_rate else "",
    )


def speed_row(times: Times, target: str) -> Sequence[str]:
    own = [trial for trial in times.trials if target in trial.targets]
    default = next((trial for trial in own if trial.module.schedule == "default"), None)
    best = min((t for t in own if t.seconds), key=lambda t: t.seconds or 0, default=None)
    return (
        times.name,
        target,
        time_of(default) if default else "",
        *(rates(times, default.seconds) if default and default.seconds else ("", "")),
        *((micros(best.seconds), best.module.schedule) if best else ("", "")),
        *(micros(times.peers.get(mode)) for mode in ("eager", "compiled")),
    )


def time_of(trial: Trial) -> str:
    return micros(trial.seconds) or trial.status


def speeds(findings: Findings) -> str:
    heads = ("Workload", "Target", "kiln", "TFLOP/s", "Of a copy", "Best", "Its schedule")
    return (
        "Times are in microseconds: medians of batches of queued calls, on tensors that stay on the"
        " GPU. The rates are the default schedule's, and the copy moves as many bytes as the"
        " workload must. PyTorch's time is that of its best eager form, so of cuBLAS for a product,"
        " and of `scaled_dot_product_attention` for an attention.\n\n"
    ) + table(
        (*heads, "PyTorch", "torch.compile"),
        (speed_row(times, target) for times in findings.races for target in findings.targets),
    )


def schedules(findings: Findings) -> str:
    rows = (
        (times.name, ", ".join(trial.targets), trial.module.schedule, time_of(trial))
        for times in findings.races
        for trial in times.trials
    )
    return table(("Workload", "Targets", "Schedule", "Microseconds"), rows)


def not_run(findings: Findings) -> str:
    """A call that was cut short may have hung, so it is marked."""
    names = (
        f"{name} ({trial.detail})" if trial.detail else name
        for name, trial in findings.named_trials()
        if trial.status == NOT_RUN
    )
    return ", ".join(dict.fromkeys(names))


def render(findings: Findings, seconds: float) -> str:
    notes = (*findings.manifest.notes, *findings.notes)
    sections = {
        "Failures": failures(findings),
        "Checks": checks(findings),
        "Speed": speeds(findings),
        "Every schedule": schedules(findings),
        "Not run, or not for every target or schedule": not_run(findings),
        "Notes": "\n".join(f"- {one_line(note)}" for note in notes),
    }
    parts = [
        f"# {findings.manifest.version} on a GPU",
        f"**{summary(findings)}** It took {seconds:.0f} s.",
        f"```\n{findings.machine}\n```",
        *(f"## {title}\n\n{text}" for title, text in sections.items() if text),
    ]
    return "\n\n".join(parts) + "\n"
