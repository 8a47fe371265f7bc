"""kiln-export: writes a PyTorch module, with its weights, as a program in kiln text."""

import argparse
import runpy
import sys
from pathlib import Path


def _input_and_axis(text: str) -> tuple[int, int]:
    try:
        position, axis = map(int, text.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not INPUT:AXIS, such as 0:1") from None
    return position, axis


def main() -> int:
    parser = argparse.ArgumentParser(prog="kiln-export", description=__doc__)
    parser.add_argument(
        "script", type=Path, help="a Python file that defines `module` and `inputs`"
    )
    parser.add_argument("output", type=Path, help="the .kiln file to write")
    parser.add_argument(
        "--dynamic",
        type=_input_and_axis,
        action="append",
        default=[],
        metavar="INPUT:AXIS",
        help="an axis that may have any size, such as 0:1; may repeat",
    )
    options = parser.parse_args()
    if not options.script.is_file():
        parser.error(f"there is no file {options.script}")
    if options.output.exists() and options.output.samefile(options.script):
        parser.error("the output would overwrite the script")

    sys.path.insert(0, str(options.script.resolve().parent))  # as `python script` does
    names = runpy.run_path(str(options.script))
    if missing := {"module", "inputs"} - names.keys():
        parser.error(f"{options.script} does not define `{min(missing)}`")

    import kiln.torch

    try:
        program = kiln.torch.export(
            names["module"].eval(), names["inputs"], options.dynamic, names.get("keywords")
        )
        program.save(options.output)
    except Exception as error:  # the module's own code runs too, and may raise anything
        print(f"kiln-export: {type(error).__name__}: {error}", file=sys.stderr)
        return 1
    return 0
