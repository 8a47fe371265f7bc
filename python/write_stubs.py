"""Usage: write_stubs.py [DIRECTORY]

Writes the type stubs of the kiln that is installed, by default into python/kiln/. They are
committed, so that a type checker needs no build.
"""

import sys
from pathlib import Path

from nanobind.stubgen import StubGen

import kiln

HEADER = "# Written by python/write_stubs.py, from the extension. Do not edit.\n"

ALIASES = ["ArrayLike", "Operand", "Size", "SupportsDLPack"]

# An Index is also a Scalar, and `==` builds a comparison.
PACKAGE_HEADER = '# mypy: disable-error-code="misc, overload-overlap, override"\n'
PACKAGE_FOOTER = f"""
from kiln import torch as torch
from kiln._aliases import {", ".join(f"{name} as {name}" for name in ALIASES)}

__version__: str
"""


def stub_of(module: object) -> str:
    generator = StubGen(module, recursive=False, quiet=True)
    generator.put(module)
    text: str = generator.get()
    return text.replace("os.PathLike", "os.PathLike[str]").rstrip() + "\n"


def main() -> None:
    directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "kiln"
    # The footer stands for these. A `__getattr__` in a stub would let any misspelt name pass.
    for name in [*ALIASES, "__getattr__"]:
        delattr(kiln, name)
    package = HEADER + PACKAGE_HEADER + stub_of(kiln) + PACKAGE_FOOTER
    (directory / "__init__.pyi").write_text(package)
    (directory / "ops.pyi").write_text(HEADER + stub_of(kiln.ops))


if __name__ == "__main__":
    main()
