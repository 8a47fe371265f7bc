"""The GPU bundle's own script, on the double of NVIDIA's driver."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.bundle import judge
from benchmarks.bundle.manifest import Case, Race
from benchmarks.bundle.worker import Deadline, Worker

BUILD = os.environ.get("KILN_BUILD")
MACHINE = os.environ.get("KILN_FAKE_MACHINE")
needs_double = pytest.mark.skipif(
    not BUILD or not MACHINE, reason="KILN_BUILD and KILN_FAKE_MACHINE do not name the tools"
)

SCALE = (
    "func @f(%x: f32[{0}]) -> f32[{0}] {{ %y = generic (i < {0}) {{ %x[i] * {1} }}  return %y }}"
)
LOOK_UP = """
func @f(%x: f32[4], %at: i64[]) -> f32[] { %y = generic () { %x[%at[]] }  return %y }"""
TIMED, MEMORY_BOUND = "product_128x64x64", "product_1x64x64_silu"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """It is filled in another process, since the packer puts a mock in PyTorch's place."""
    root = tmp_path_factory.mktemp("gpu")
    path = os.pathsep.join([str(Path(judge.__file__).parents[2]), str(Path(__file__).parent)])
    script = f"import test_gpu_bundle as t; t.fill(t.Path({str(root)!r}))"
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": path}, check=True
    )
    return root


def fill(root):
    from benchmarks.bundle.packing import Packer, Source

    twins = root / "twins"
    twins.mkdir()
    targets = ["cuda:sm_90", "cuda:sm_90a", "cuda:sm_120"]
    packer = Packer(Path(BUILD).resolve(), targets, root / "contents", twins)

    def source_of(name, text):
        source = Source(packer.folder(name) / "program.kiln")
        source.path.write_text(text)
        return source

    def planted(name, size, text):
        """The double runs `text` in place of the case's own kernel."""
        case = packer.text_case(f"planted/{name}", SCALE.format(size, 2), ["random"], 1e-6)
        twin = twins / f"planted-{name}-0.sim"
        packer.compile(source_of(name, text), "sim:sm_90", None, twin)
        return case

    def look_up(name, at):
        source = source_of(name, LOOK_UP)
        np.save(source.path.with_name("in0.npy"), np.arange(4, dtype=np.float32))
        np.save(source.path.with_name("in1.npy"), np.array(at))
        case = packer.permit(name, source, ["in0.npy", "in1.npy"], 10)
        case.modules = packer.own_modules(name, source)
        return case

    cases = [
        planted("wrong", 8, SCALE.format(8, 3)),
        planted("overrun", 12, SCALE.format(28, 2)),
        look_up("index/outside", 4),
        look_up("index/inside", 3),
        *map(packer.random_case, (0, 1)),
    ]
    schedules = ("default", "producer = false")
    modules = [module for module in packer.race(TIMED).modules if module.schedule in schedules]
    one_row = Race(MEMORY_BOUND, packer.race(MEMORY_BOUND).modules[:1])
    packer.finish(root / "bundle", cases, [Race(TIMED, modules), one_row], [])
    shutil.rmtree(root / "contents")


def start(root, report, *options):
    double = {"LD_PRELOAD": str(Path(MACHINE).resolve()), "KILN_FAKE_TWINS": str(root / "twins")}
    # With one worker, whatever follows the fault needs that worker to be replaced.
    command = [root / "bundle/run.py", "--report", report, "--no-peers", "--workers=1", *options]
    return subprocess.Popen(
        [sys.executable, *command], env=os.environ | double, stdout=subprocess.PIPE, text=True
    )


def rows(report, title):
    section = report.read_text().split(f"## {title}\n")[1].split("\n## ")[0]
    return [line[2:-2].split(" | ") for line in section.splitlines() if line.startswith("|")][2:]


@needs_double
def test_a_run_reports_what_was_planted_and_goes_on(bundle, tmp_path):
    report = tmp_path / "report.md"
    with start(bundle, report) as run:
        assert "SOMETHING IS WRONG" in run.stdout.read()
    assert run.returncode == 1

    wrong, fault = rows(report, "Failures")
    assert wrong[:4] == ["planted/wrong", "cuda:sm_90, cuda:sm_90a", "default", "wrong"]
    assert "8 of 8 elements are wrong" in wrong[4]
    assert (fault[0], fault[3]) == ("planted/overrun", "fault")
    assert "700" in fault[4]  # the driver's status for an illegal address
    counts = {"planted": "0110", "index": "2000", "random": "2000"}
    assert rows(report, "Checks") == [
        [group, target, *count]
        for group, count in counts.items()
        for target in ("cuda:sm_90", "cuda:sm_90a")
    ]
    timed = {(row[1], row[2]): float(row[3]) for row in rows(report, "Every schedule")[:-1]}
    assert set(timed) == {
        ("cuda:sm_90", "default"),
        ("cuda:sm_90a", "default"),
        ("cuda:sm_90a", "producer = false"),
    }
    _, hopper, one_row, _ = rows(report, "Speed")
    assert "% of" in one_row[4] and not hopper[4]
    assert float(hopper[5]) == min(t for key, t in timed.items() if key[0] == "cuda:sm_90a") > 0
    assert "`cuda:sm_120` was skipped: code for cuda:sm_120 cannot run" in report.read_text()
    assert "## Not run" not in report.read_text()


@needs_double
def test_an_interrupted_run_lists_what_it_did_not_run(bundle, tmp_path):
    report = tmp_path / "report.md"
    with start(bundle, report) as run:
        assert "checking" in run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert "wrote" in run.stdout.read()
    assert run.returncode in (1, 2)
    assert TIMED in report.read_text().split("## Not run")[1]


def test_a_worker_is_replaced_after_a_crash_or_a_hang():
    script = """while read -r verb; do
      case $verb in crash) kill -KILL $$ ;; hang) sleep 60 ;; *) echo "@ done $$" ;; esac
    done"""
    later = Deadline(30)
    with Worker(["sh", "-c", script], patience=1) as worker:
        first = worker.ask(later, "who").words
        assert worker.ask(later, "who").words == first
        assert "ended with status -9" in worker.ask(later, "crash").text
        second = worker.ask(later, "who").words
        hung = worker.ask(later, "hang")
        assert (hung.status, hung.text) == ("fault", "no answer in 1 s")
        assert len({*first, *second, *worker.ask(later, "who").words}) == 3
        assert worker.ask(Deadline(0.1), "hang").status == "not run"
        assert worker.ask(Deadline(0), "who").status == "not run"


@pytest.mark.parametrize(
    ("got", "low", "high", "may_be_nan", "is_right"),
    [
        (1.5, 1.0, 2.0, False, True),
        (2.5, 1.0, 2.0, True, False),
        (-0.0, 0.0, 1.0, False, False),
        (np.nan, -np.inf, np.inf, False, False),
        (np.nan, np.inf, -np.inf, True, True),
        (np.inf, np.inf, -np.inf, True, False),
        (2**62 + 1, 2**62, 2**62, False, False),
        (7, 1, 0, False, True),
    ],
)
def test_the_stored_bounds_mean_what_the_oracle_does(got, low, high, may_be_nan, is_right):
    assert judge.is_permitted(*map(np.array, (got, low, high, may_be_nan))) == is_right


@pytest.mark.parametrize(
    ("scale", "shift", "complaint"),
    [(1.001, 0.01, None), (1.01, 0, "0.01 of its norm"), (1, 1, "1 of 64 elements are wrong")],
)
def test_results_must_be_near_the_cpus_in_each_element_and_in_norm(
    tmp_path, scale, shift, complaint
):
    wanted = np.linspace(-1, 1, 64, dtype=np.float32)
    got = wanted * scale
    got[32] += shift
    for folder, array in (("stored", wanted), ("results", got)):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "out0.npy", array)
    case = Case("near", [], results=1, tolerance=0.02)
    said = judge.mismatch(case, tmp_path / "stored", tmp_path / "results", ["f32"])
    assert complaint in said if complaint else said is None
