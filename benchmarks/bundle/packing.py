"""Compiles programs into a bundle, beside what their results may be."""

from __future__ import annotations

import shutil
import subprocess
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bundle import workloads
from benchmarks.bundle.manifest import ARCHIVE, Case, Manifest, Module, Race
from benchmarks.bundle.variants import variants
from benchmarks.gpu.commands import KilnError, output_of

SOURCES = Path(__file__).parents[1]

# A target, the name of a schedule, and its text unless it is kiln's own.
Choice = tuple[str, str, str | None]


@dataclass
class Source:
    """A program, and how to compile it."""

    path: Path
    entry: str = ""
    strict_fp: bool = False

    def words(self) -> list[str | Path]:
        entry = ["--entry", self.entry] if self.entry else []
        return [self.path, *entry, *(["--strict-fp"] if self.strict_fp else [])]


def by_reach(targets: Iterable[str]) -> list[str]:
    """NVIDIA's from the oldest, whose code the later cards also run."""
    return sorted(set(targets), key=lambda target: (len(target.removesuffix("a")), target))


class Packer:
    def __init__(
        self, build: Path, targets: Iterable[str], contents: Path, twins: Path | None = None
    ) -> None:
        """Gathers files in `contents`, and in `twins` those that the driver's double needs."""
        self.kiln = build / "kiln"
        self.tools = build / "benchmarks" / "bundle"
        self.targets = by_reach(targets)
        self.contents = contents
        self.twins = twins

    def folder(self, name: str) -> Path:
        (self.contents / name).mkdir(parents=True, exist_ok=True)
        return self.contents / name

    def tool(self, *words: object) -> str:
        return output_of([self.tools / "gpu_packer", *map(str, words)])

    def compile(self, source: Source, target: str, schedule: str | None, module: Path) -> None:
        options: list[str | Path] = []
        if schedule:
            options = ["--schedule", module.with_suffix(".schedule")]
            Path(options[1]).write_text(schedule)
        command = [self.kiln, "compile", *source.words(), *options]
        output_of([*command, "--target", target, "-o", module])

    def add_twin(self, source: Source, target: str, schedule: str | None, module: Path) -> None:
        if self.twins and target.startswith("cuda:"):
            name = "-".join(module.relative_to(self.contents).with_suffix("").parts)
            shutil.copy(module, self.twins / f"{name}.cuda")
            self.compile(
                source, target.replace("cuda", "sim"), schedule, self.twins / f"{name}.sim"
            )

    def modules(self, name: str, source: Source, choices: Iterable[Choice]) -> list[Module]:
        """Targets whose code is the same share a module."""
        found: dict[tuple[str, str], Module] = {}
        for target, label, schedule in choices:
            path = f"{name}/{len(found)}.kmod"
            module = self.folder(name) / Path(path).name
            try:
                self.compile(source, target, schedule, module)
            except KilnError as error:
                if schedule and ".schedule:" in str(error):  # it is not legal
                    continue
                raise
            key = (label, self.tool("digest", module))
            # Only one chip runs a target such as sm_90a, so that cannot stand in for a later one.
            if key in found and found[key].targets[0].endswith("a"):
                key = (label, target)
            if key in found:
                found[key].targets.append(target)
            else:
                found[key] = Module(path, [target], label)
                self.add_twin(source, target, schedule, module)
        return list(found.values())

    def own_modules(self, name: str, source: Source, with_variants: bool = False) -> list[Module]:
        """In kiln's own schedule, and perhaps in those near it."""
        choices: list[Choice] = [(target, "default", None) for target in self.targets]
        for target in self.targets if with_variants else ():
            flags = ["--target", target, "--emit", "schedule", "-o", "-"]
            own = output_of([self.kiln, "compile", *source.words(), *flags])
            choices += [(target, label, text) for label, text in variants(own)]
        return self.modules(name, source, choices)

    def permit(self, name: str, source: Source, inputs: list[str], seconds: float) -> Case:
        """Stores the oracle's bounds. Throws `TimeoutExpired` if it takes too long over them."""
        folder = self.folder(name)
        words = [source.path, self.targets[0], int(source.strict_fp), source.entry, folder]
        command = [self.tools / "gpu_packer", "permit", *words, *(folder / x for x in inputs)]
        done = subprocess.run(list(map(str, command)), capture_output=True, timeout=seconds)
        if done.returncode != 0:
            raise KilnError(done.stderr.decode(errors="replace"))
        case = Case(name, inputs, results=len(list(folder.glob("low*.npy"))))
        if done.stdout != b"returns":
            case.outcome = "fails" if done.stdout == b"fails" else "may fail"
        return case

    def random_case(self, seed: int) -> Case:
        """One in two has a random schedule, and one in five is strict."""
        name = f"random/{seed}"
        folder = self.folder(name)
        self.tool("random", seed, folder)
        source = Source(folder / "program.kiln", strict_fp=seed % 5 == 0)
        inputs = [f"in{position}.npy" for position in range(len(list(folder.glob("in*.npy"))))]
        case = self.permit(name, source, inputs, seconds=60)
        if seed % 2 == 0:
            case.modules = self.own_modules(name, source)
            return case
        choices = (
            (t, "random", self.tool("schedule", source.path, t, int(source.strict_fp), seed))
            for t in self.targets
        )
        case.modules = self.modules(name, source, choices)
        return case

    def text_case(
        self,
        name: str,
        text: str,
        inputs: Sequence[str],
        tolerance: float,
        with_variants: bool = False,
    ) -> Case:
        """Stores the CPU's one result."""
        folder = self.folder(name)
        source = Source(folder / "program.kiln")
        source.path.write_text(text)
        flags = [
            f"--dim={x}" if "=" in x else f"--input={x if x == 'random' else folder / x}"
            for x in inputs
        ]
        output_of([self.kiln, "run", source.path, *flags, f"--output={folder}/out0.npy"])
        modules = self.own_modules(name, source, with_variants)
        return Case(name, list(inputs), results=1, tolerance=tolerance, modules=modules)

    def race(self, name: str) -> Race:
        source = Source(self.folder(f"timed/{name}") / "program.txt")
        source.path.write_text(workloads.text_of(name))
        return Race(name, self.own_modules(f"timed/{name}", source, with_variants=True))

    def finish(self, bundle: Path, cases: list[Case], races: list[Race], notes: list[str]) -> None:
        shutil.rmtree(bundle, ignore_errors=True)
        (bundle / "lib").mkdir(parents=True)
        version = output_of([self.kiln, "--version"]).splitlines()[0]
        Manifest(version, self.targets, cases, races, notes).save(bundle)

        files = [self.contents / m.path for race in races for m in race.modules]
        for case in cases:
            files += [self.contents / module.path for module in case.modules]
            files += sorted((self.contents / case.name).glob("*.npy"))
        with zipfile.ZipFile(bundle / ARCHIVE, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in files:
                archive.write(file, file.relative_to(self.contents))

        shutil.copy(SOURCES / "bundle" / "run.py", bundle)
        ignored = shutil.ignore_patterns(".*", "__pycache__", "*.cpp", "*.txt")
        shutil.copytree(SOURCES, bundle / SOURCES.name, ignore=ignored)
        output_of(["install", "-s", self.tools / "gpu_worker", bundle])
        # The one library that the other machine may lack.
        for word in output_of(["ldd", bundle / "gpu_worker"]).split():
            if "/libfmt" in word:
                shutil.copy(word, bundle / "lib")
