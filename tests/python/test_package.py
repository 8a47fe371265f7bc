"""The package as it is installed: its imports, symbols, stubs and manual."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kiln

ROOT = Path(__file__).parents[2]
PACKAGE = Path(kiln.__file__).parent


def output_of(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def test_importing_it_imports_no_array_library():
    script = "import kiln.ops, sys; print({'numpy', 'torch'} & set(sys.modules))"
    assert output_of(sys.executable, "-c", script) == "set()\n"


@pytest.mark.skipif(not shutil.which("nm"), reason="this machine has no nm")
def test_it_exports_only_its_entry_point():
    symbols = output_of("nm", "--dynamic", "--defined-only", "-j", kiln._core.__file__)
    assert symbols.split() == ["PyInit__core"]


def test_the_stubs_are_those_of_the_extension(tmp_path):
    pytest.importorskip("nanobind")
    output_of(sys.executable, "-P", ROOT / "python/write_stubs.py", tmp_path)
    assert (PACKAGE / "py.typed").exists()
    for name in ("__init__.pyi", "ops.pyi"):
        is_current = (tmp_path / name).read_text() == (PACKAGE / name).read_text()
        assert is_current, "run python/write_stubs.py with the new extension installed"


@pytest.mark.parametrize(("name", "needs"), [("python", "numpy"), ("pytorch", "torch")])
def test_the_manuals_samples_run(name, needs, tmp_path, monkeypatch):
    pytest.importorskip(needs)
    monkeypatch.chdir(tmp_path)
    page = (ROOT / f"docs/{name}.md").read_text()
    samples = re.findall(r"^```python.*?\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert samples
    exec("".join(samples), {})


def test_the_manual_lists_every_aten_operator():
    pytest.importorskip("torch")
    from kiln.torch.lowering import RULES

    names = sorted({name.split(".")[1] for name in map(str, RULES) if name.startswith("aten.")})
    path = ROOT / "docs/operators/aten.txt"
    if "KILN_REFRESH_DOCS" in os.environ:
        path.write_text("".join(f"{name}\n" for name in names))
    assert path.read_text().split() == names, "set KILN_REFRESH_DOCS to write the list"
