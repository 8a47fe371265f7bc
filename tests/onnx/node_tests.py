"""Runs ONNX's node tests, from the installed `onnx` package, through the kiln command.

A test is right, disputed, refused (with an error), wrong or crashed. The last two are failures, and
so is a refusal that has no known cause.
"""

import argparse
import collections
import concurrent.futures
import fnmatch
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case import node

OUTCOMES = ["right", "disputed", "refused", "wrong", "crashed"]

T = onnx.TensorProto
PLAIN = {T.BOOL, T.FLOAT16, T.FLOAT, T.DOUBLE, T.INT8, T.INT16, T.INT32, T.INT64}
PLAIN |= {T.UINT8, T.UINT16, T.UINT32, T.UINT64}
OTHER_FLOATS = {T.BFLOAT16, T.FLOAT8E4M3FN, T.FLOAT8E4M3FNUZ, T.FLOAT8E5M2, T.FLOAT8E5M2FNUZ}

# They expect NumPy's random numbers.
RANDOM = re.compile(r"test_(bernoulli|training_dropout(?!_zero_ratio))")

# Tests whose expected result is not what the specification gives, and why.
DISPUTED = {
    "attention_4d_causal_fp16_expanded": "it expects a softmax that rounds each step to f16",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts as padding what a last window overhangs"
    ),
    "dft_inverse*": "it expects a rounding error of 2e-7 where the result is 0",
    "logsoftmax_small_log_probability_*_expanded*": "its graph loses the digits it expects",
}

KNOWN_REFUSAL = re.compile(r"is not supported|are not supported|must be known when compiling")


def types_of(case):
    graph = case.model.graph
    return {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, T) else np.asarray(value)


def difference(found, expected, case):
    if expected.dtype.kind == "V" or expected.dtype.name.startswith("float8"):
        found, expected = (x.view(expected.dtype).astype(np.float32) for x in (found, expected))
        rtol = max(case.rtol, 2**-6)  # as ONNX's own runner allows a bfloat16
    else:
        rtol = case.rtol
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{found.shape} for {expected.dtype}{expected.shape}"
    if found.dtype.kind == "f":
        close = np.isclose(found, expected, rtol, case.atol, equal_nan=True)
    else:
        close = found == expected
    if close.all():
        return None
    return (
        f"{(~close).sum()} of {close.size} differ: {found[~close][:3]} for {expected[~close][:3]}"
    )


def run_case(case, options, folder):
    def kiln(*words):
        command = [options.kiln, *map(str, words), "--target", options.target]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        if done.returncode == 0:
            return None
        is_refusal = done.returncode == 1 and "a bug in kiln" not in done.stderr
        return "refused" if is_refusal else "crashed", done.stderr.strip()

    program = folder / "model.onnx"
    onnx.save(case.model, program)
    if options.saved:
        if failure := kiln("compile", program, "-o", folder / "model.kmod"):
            return failure
        program = folder / "model.kmod"
    for inputs, outputs in case.data_sets:
        words = []
        for k, value in enumerate(inputs):
            np.save(folder / f"in{k}.npy", as_array(value))
            words += ["--input", folder / f"in{k}.npy"]
        for k in range(len(outputs)):
            words += ["--output", folder / f"out{k}.npy"]
        if failure := kiln("run", program, *words):
            return failure
        for k, value in enumerate(outputs):
            if problem := difference(np.load(folder / f"out{k}.npy"), as_array(value), case):
                return "wrong", f"output {k}: {problem}"
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of names, such as 'conv*'")
    parser.add_argument("--kiln", default="build/kiln")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--every", type=int, default=1, help="run only every Nth test")
    parser.add_argument("--saved", action="store_true", help="compile before seeing the inputs")
    parser.add_argument("--other-floats", action="store_true", help="the bf16 and f8 tests instead")
    parser.add_argument("--write", type=Path, help="only write the models here, for a fuzzer")
    options = parser.parse_args()

    warnings.simplefilter("ignore")  # the tests overflow and divide by zero on purpose
    cases = [
        case
        for case in node.collect_testcases(None)
        if types_of(case) <= PLAIN | OTHER_FLOATS
        and bool(types_of(case) & OTHER_FLOATS) == options.other_floats
        and not RANDOM.match(case.name)
        and any(fnmatch.fnmatch(case.name, f"test_{pattern}") for pattern in options.patterns)
    ][:: options.every]

    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
        for case in cases:
            onnx.save(case.model, options.write / f"{case.name}.onnx")
        return

    def judge(case):
        with tempfile.TemporaryDirectory() as folder:
            outcome, detail = run_case(case, options, Path(folder))
            for pattern, reason in DISPUTED.items():
                if outcome == "wrong" and fnmatch.fnmatch(case.name, f"test_{pattern}"):
                    return "disputed", reason
            return outcome, detail.replace(folder + "/", "")

    counts = collections.Counter()
    failures = 0
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        for case, (outcome, detail) in zip(cases, pool.map(judge, cases), strict=True):
            counts[outcome] += 1
            if outcome == "right":
                continue
            is_known = outcome == "refused" and KNOWN_REFUSAL.search(detail)
            failures += not is_known and outcome != "disputed"
            print(f"{outcome:9}{case.name}: {detail}", flush=True)
    summary = ", ".join(f"{counts[key]} {key}" for key in OUTCOMES)
    print(f"{len(cases)} tests: {summary} ({counts['right'] / max(len(cases), 1):.1%} right)")
    sys.exit(failures > 0 or not cases)


if __name__ == "__main__":
    main()
