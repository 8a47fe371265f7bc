"""The back end that `torch.compile(backend="kiln")` finds by its entry point."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from kiln.torch.decompositions import decompositions
from kiln.torch.partition import Partition
from kiln.torch.tracing import whole_operators

_COMPILER_OPTIONS = ("target", "strict_fp", "winograd", "cache")


def _steady_inputs(module: GraphModule) -> set[Any]:
    """The parameters and buffers that the graph only reads."""
    context = torch._guards.TracingContext.try_get()
    if context is None or context.fw_metadata is None:
        return set()
    static = set(context.fw_metadata.static_input_indices)
    updates = module.graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    inputs = module.graph.find_nodes(op="placeholder")
    return {node for k, node in enumerate(inputs) if k in static} - {x.args[0] for x in updates}


def backend(
    graph: GraphModule,
    inputs: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles what TorchDynamo has traced. docs/pytorch.md lists the options.

    A `mode` is a set of Inductor's options, and changes nothing.
    """
    settings = dict(options or {})
    may_fall_back = settings.pop("fallback", True)
    if unknown := sorted(settings.keys() - _COMPILER_OPTIONS):
        known = ", ".join(("fallback", *_COMPILER_OPTIONS))
        raise ValueError(f"kiln has no option '{unknown[0]}'; the options are: {known}")

    def compiler(binds_weights: bool) -> Callable[[GraphModule, Any], Callable[..., Any]]:
        def compile_graph(module: GraphModule, _: Any) -> Callable[..., Any]:
            steady = _steady_inputs(module) if binds_weights else set()
            rewritten = Partition(module, steady, may_fall_back, settings).rewrite()
            # Given its inputs as one list, the graph frees each after its last use.
            rewritten.graph.set_codegen(torch.fx.graph._BoxedCodeGen())
            rewritten.recompile()

            def run(arguments: list[Any]) -> Any:
                return rewritten.forward(arguments)

            run._boxed_call = True  # type: ignore[attr-defined]
            return run

        return compile_graph

    trace: Callable[..., Callable[..., Any]] = aot_autograd(
        inference_compiler=compiler(binds_weights=True),
        fw_compiler=compiler(binds_weights=False),
        bw_compiler=compiler(binds_weights=False),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    with whole_operators():
        return trace(graph, inputs)
