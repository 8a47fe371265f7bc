"""Exports a torch.nn.Module, with its weights, as MLIR that kiln reads. See docs/models.md."""

from __future__ import annotations

import argparse
import runpy
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch_mlir import fx, ir
from torch_mlir.compiler_utils import TorchMlirCompilerError
from torch_mlir.extras import fx_importer

from byte_ops import widen_bytes
from decompositions import aten, decompositions, respell


class WeightsAsBytes(fx_importer.FxImporterHooks):  # type: ignore[misc]
    """torch-mlir would pass each weight through a Python list, which takes minutes for a model."""

    def __init__(self) -> None:
        self.known: dict[Any, tuple[Any, Any]] = {}  # so that tied weights are written once

    def resolve_literal(self, importer: Any, literal: Any, _info: Any) -> Any:
        if not isinstance(literal, torch.Tensor) or literal.numel() <= 1:
            return None
        if literal.dtype == torch.bool:  # MLIR's passes disagree on the layout of its bytes
            return None
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            key = (literal.data_ptr(), literal.dtype, literal.shape, literal.stride())
            if key not in self.known:
                data = literal.detach().contiguous().view(torch.uint8).numpy()
                layout = fx_importer.create_mlir_tensor_type(literal)
                resource = ir.DenseResourceElementsAttr.get_from_buffer(
                    data, f"weight{len(self.known)}", layout, alignment=literal.element_size()
                )
                self.known[key] = (resource, literal)  # which keeps its address from being reused
        return ir.Operation.create(
            "torch.vtensor.literal",
            results=[importer._cc.tensor_to_vtensor_type(literal)],
            attributes={"value": self.known[key][0]},
        ).result


def lower(program: Any, keep_attention: bool) -> Any:
    program = program.run_decompositions(decompositions(keep_attention))
    signature = program.graph_signature
    if changed := [
        *signature.buffers_to_mutate.values(),
        *signature.user_inputs_to_mutate.values(),
    ]:
        raise ValueError(f"the module changes '{changed[0]}', but kiln's functions have no state")
    for node in program.graph.nodes:
        if node.target in (aten.nonzero.default, aten.masked_select.default) or (
            node.target == aten.index.Tensor
            and any(at is not None and at.meta["val"].dtype == torch.bool for at in node.args[1])
        ):
            raise ValueError(f"the size of '{node.name}' depends on the values of a tensor")
    widen_bytes(program.graph)
    respell(program.graph)
    # torch-mlir looks only here for buffers, but those that are not saved are elsewhere.
    program.state_dict.update(program.constants)
    module = fx.export_and_import(program, hooks=WeightsAsBytes(), decomposition_table={})
    # As torch.export has made sure, no dynamic size is broadcast, so nothing need test for that.
    attributes = module.body.operations[0].attributes
    attributes["torch.assume_strict_symbolic_shapes"] = ir.UnitAttr.get(module.context)
    return fx._module_lowering(False, False, fx.OutputType.LINALG_ON_TENSORS, module)


def export(
    module: torch.nn.Module,
    inputs: Sequence[torch.Tensor],
    path: Path | str,
    dynamic: Iterable[tuple[int, int]] = (),
    keep_attention: bool = True,
) -> None:
    """`inputs` are example arguments. Each (input, axis) in `dynamic` may have any size.

    Attention stays one op, or else is spelled as products and a softmax.
    """
    shapes = torch.export.ShapesCollection()
    dynamic = list(dynamic)
    for position, tensor in enumerate(inputs):
        shapes[tensor] = {axis: torch.export.Dim.DYNAMIC for at, axis in dynamic if at == position}
    with torch.no_grad():
        program = torch.export.export(module.eval(), tuple(inputs), dynamic_shapes=shapes)
        try:
            lowered = lower(program, keep_attention)
        except TorchMlirCompilerError:  # as it is for some attentions of dynamic shape
            targets = [node.target for node in program.graph.nodes]
            if not keep_attention or aten.scaled_dot_product_attention.default not in targets:
                raise
            print("trying again, with attention spelled out", file=sys.stderr)
            lowered = lower(program, keep_attention=False)
    unfinished = Path(f"{path}.part")
    with unfinished.open("wb") as file:
        lowered.operation.print(file=file, binary=True)
    unfinished.replace(path)


def main() -> None:
    def input_and_axis(text: str) -> tuple[int, int]:
        position, axis = text.split(":")
        return int(position), int(axis)

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", help="a Python file that defines `module` and `inputs`")
    parser.add_argument("output", type=Path, help="the .mlir file to write")
    parser.add_argument(
        "--dynamic",
        type=input_and_axis,
        action="append",
        default=[],
        metavar="INPUT:AXIS",
        help="an axis that may have any size, such as 0:1; may repeat",
    )
    options = parser.parse_args()
    names = runpy.run_path(options.script)
    if missing := {"module", "inputs"} - names.keys():
        parser.error(f"{options.script} does not define `{min(missing)}`")
    export(names["module"], names["inputs"], options.output, options.dynamic)


if __name__ == "__main__":
    main()
