"""Runs an ExecuTorch lowering, and reports what each of its steps made. Runs in the child."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from torch.export.graph_signature import OutputKind

from suite.core import torch_internals
from suite.core.errors import nearest
from suite.flows import arithmetic, graphs, htp, quantizer_rewrites
from suite.flows.base import (
    CallingConvention,
    Flow,
    Job,
    Lowered,
    PlacedNode,
    Skip,
    Slot,
    Tensors,
    precision_of,
)
from suite.flows.custom_ops import qnn_lowerings
from suite.flows.executorch import float_edges, internals, origins, reach, source
from suite.flows.executorch.dim_orders import with_dim_orders
from suite.flows.executorch.inspection import Inspector
from suite.flows.executorch.runner import has_kernel
from suite.flows.lowering import PREPARED_RUNG, Lowering, Setup
from suite.records.result import Stage

_QUANTIZER_OPTIONS = ("per_channel_conv", "per_channel_linear", "block_size", "convert_linear_to_conv2d")
_INITIALISES_BUFFERS = (
    "the .pte was built with InitializedMutableBufferPass. Build yours with it too, since a plain "
    "to_executorch() does not store the first value of a buffer that the model mutates"
)
_OBSERVES_ALL_INPUTS = (
    "the ranges were calibrated with MinMaxObserver. Give that to your own quantizer as act_observer, since "
    "its default, a moving average, all but ignores every calibration input after the first"
)


class _WarningForwarder(logging.Handler):
    """Adds ExecuTorch's warnings to the result.

    ExecuTorch only warns of a model that compiles and then hangs a device (pytorch/executorch#23096).
    """

    def __init__(self, job: Job) -> None:
        super().__init__(logging.WARNING)
        self.job = job

    def emit(self, record: logging.LogRecord) -> None:
        self.job.warn("ExecuTorch: " + " ".join(record.getMessage().split()))


def lower(flow: Flow, job: Job) -> Lowered:
    """Quantize the job's model if the flow does so, lower it, and write it to a .pte file."""
    program, setup = _program(job), Setup.of(job)
    inputs, shapes = torch_internals.inputs_of(program)
    lowering = Lowering(flow.snippets(setup), job, program=program, inputs=inputs, dynamic_shapes=shapes)
    lowering.run("recipe", announce=False)
    if flow.control:
        graphs.skip_custom(program.graph_module, has_kernel, "kernel in the ExecuTorch runtime")
    else:
        _prepare_for_qnn(flow, job, program)
    inspector = Inspector(job, uses_qnn=not flow.control) if job.inspect_in else None

    also_kept = []
    if precision_of(flow).is_quantized:
        if not job.already_quantized:
            _quantize(flow, job, lowering)
            also_kept = _keep_quantized(job, lowering.names["program"])
        _warn_if_mostly_float(job, lowering.names["program"].graph_module)
    # Lowering folds the conversions away, so their scales are read first.
    input_scales = float_edges.input_scales(lowering.names["program"])
    output_scales = float_edges.output_scales(lowering.names["program"])

    if inspector:
        inspector.enter(Stage.LOWER)
    edge_module = lowering.run("lower")["edge"].exported_program().graph_module
    # Serializing changes the graph in place, so the placement is read first.
    counts, nodes = _placement(flow, job, edge_module)
    job.recipe_misses(reach.unreached_by_partitioner(job.recipe, nodes))
    compile_for_estimate = None if flow.control else _compiler_for_estimate(job, edge_module, lowering)

    if inspector:
        inspector.enter(Stage.SERIALIZE)
    variables = lowering.run("serialize")
    artifact = job.folder / "model.pte"
    artifact.write_bytes(variables["data"])
    convention = _calling_convention(job, variables["pte"])
    if job.mutated_buffers:
        job.warn(_INITIALISES_BUFFERS)
    return Lowered(
        artifact=artifact,
        convention=convention,
        also_kept=also_kept,
        setup=setup,
        nodes=nodes,
        compile_for_estimate=compile_for_estimate,
        input_scales=input_scales,
        output_scales=output_scales,
        **counts,
    )


def _program(job: Job) -> torch.export.ExportedProgram:
    """Return a copy of the job's program, whose nodes can be followed through the ops' decompositions."""
    program = job.program()
    origins.note_origins(program.graph)
    return program


def _compiler_for_estimate(
    job: Job, module: torch.fx.GraphModule, lowering: Lowering
) -> Callable[[], list[str]]:
    """Return the function that compiles a partitioned graph's QNN partitions once more."""
    # This module imports the Qualcomm backend, and the controls must work without it.
    from suite.flows.executorch.estimate import compile_partitions

    partitions = [delegate.original_module for delegate in get_lowered_backend_modules(module)]
    return partial(compile_partitions, partitions, lowering.names["specs"], job.soc)


def _prepare_for_qnn(flow: Flow, job: Job, program: torch.export.ExportedProgram) -> None:
    """Skip a pair that the QNN backend cannot take, and start to pass on that backend's warnings."""
    htp.check_settings(flow, job, _QUANTIZER_OPTIONS)
    if qnn_lowerings():
        # This module imports the Qualcomm backend, and the controls must work without it.
        from suite.flows.executorch.custom_ops import register_builders

        register_builders()
    graphs.skip_custom(
        program.graph_module,
        lambda operator: internals.has_builder(graphs.op_name(operator)) or has_kernel(operator),
        "QNN builder and no kernel in the ExecuTorch runtime",
    )
    logging.getLogger("executorch.backends.qualcomm.partition").addHandler(_WarningForwarder(job))


def _quantize(flow: Flow, job: Job, lowering: Lowering) -> None:
    """Replace the lowering's `program` with its quantized form, and give the judge each model on the way."""
    variables = lowering.run("quantizer")
    if len(job.calibration) > 1 and job.recipe.calibration == "minmax":
        job.warn(_OBSERVES_ALL_INPUTS)
    _skip_unquantizable(flow, job, variables["quantizer"], variables["module"])
    _insert_observers(flow, job, lowering)
    annotated_ops = variables["quantizer"].get_supported_ops()
    job.recipe_misses(reach.unreached_by_quantizer(job.recipe, variables["prepared"], annotated_ops))

    def judge_prepared(module: Any, calls: Sequence[Tensors]) -> None:
        job.rung(PREPARED_RUNG, job.run_module(module, calls))

    # The snippet "convert" calibrates by calling `run`.
    if job.calibration is job.calls:
        variables["run"] = judge_prepared
    else:
        # The observers must see the calibration inputs alone, and a prepared graph cannot always be copied.
        # So this graph is judged, and a new one is prepared for calibration.
        judge_prepared(variables["prepared"], job.calls)
        variables.update(module=_program(job).module(check_guards=False), run=job.run_module)
        lowering.run("prepare")

    quantizer_rewrites.start_recording(variables)
    converted = lowering.run("convert")["converted"]
    quantizer_rewrites.report_changes(job.recipe, variables, job.warn)
    job.simulation(
        lambda calls: job.run_module(converted, calls), quantized=graphs.has_quantization(converted)
    )
    # Lowering changes constants in place, and the judge may run the simulation again.
    variables["program"] = torch_internals.copy_program(lowering.run("export")["program"])


def _skip_unquantizable(flow: Flow, job: Job, quantizer: Any, module: torch.fx.GraphModule) -> None:
    """Skip a model with a custom op that the quantizer does not know, or with no weight that fits a block."""
    annotated = quantizer.get_supported_ops()
    graphs.skip_custom(module, lambda op: op in annotated or has_kernel(op), "annotation in QnnQuantizer")
    if precision_of(flow).has_block_scales and not (quantizer.block_size_map or job.recipe.precisions):
        size = job.options.get("block_size", source.BLOCK_SIZE)
        raise Skip(f"no linear or conv2d weight has input channels in whole blocks of {size}")


def _insert_observers(flow: Flow, job: Job, lowering: Lowering) -> None:
    """Prepare the model for calibration. If the quantizer takes no op, observe the inputs and outputs."""
    prepared = lowering.run("prepare")["prepared"]
    has_observers = any(node.op == "call_module" for node in prepared.graph.nodes)
    if not has_observers and job.quantizes_edges():
        lowering.snippets = flow.snippets(replace(Setup.of(job), quantized_edges=True))
        lowering.names["program"] = _program(job)
        lowering.run("quantizer")
        lowering.run("prepare")


def _keep_quantized(job: Job, program: torch.export.ExportedProgram) -> list[Path]:
    """Save the quantized program if the user keeps artifacts, and return the files that were written."""
    if not job.keep_artifacts:
        return []
    file = job.folder / "model_quantized.pt2"
    torch.export.save(program, file)
    return [file]


def _warn_if_mostly_float(job: Job, module: torch.fx.GraphModule) -> None:
    # A model with nothing quantized is reported as such by the judge.
    if graphs.has_quantization(module):
        arithmetic.warn_if_mostly_float(job, arithmetic.of_exported_graph(module))


def _calling_convention(job: Job, pte: Any) -> CallingConvention:
    """Read from a serialized program how it lays out its tensors, and returns what it mutates."""
    signature = pte.exported_program().graph_signature
    inputs_returned_first = [
        signature.user_inputs.index(spec.target)
        for spec in signature.output_specs
        if spec.kind == OutputKind.USER_INPUT_MUTATION
    ]
    convention = CallingConvention(
        inputs_returned_first=inputs_returned_first,
        readable_buffers=list(signature.buffers_to_mutate.values()),
        mutated_inputs=job.mutated_inputs,
        mutated_buffers=job.mutated_buffers,
    )
    return with_dim_orders(convention, pte.executorch_program.execution_plan[0])


def _placement(
    flow: Flow, job: Job, module: torch.fx.GraphModule
) -> tuple[graphs.OpCounts, list[PlacedNode]]:
    """Count the ops of a partitioned graph by where they run, and describe each node."""
    partitions = [delegate.original_module.graph_module for delegate in get_lowered_backend_modules(module)]
    delegated: Counter[str] = Counter()
    for partition in partitions:
        delegated += graphs.count_ops(partition)
    on_cpu = Counter(
        {op: count for op, count in graphs.count_ops(module).items() if "executorch_call_delegate" not in op}
    )
    _warn_of_unmatched_skip_ops(job, on_cpu, delegated)
    counts = graphs.count_placement(delegated, on_cpu, len(partitions), partial(_converts, job))
    if flow.name == "portable":
        # The CPU is this flow's backend, so nothing has fallen back.
        return graphs.OpCounts(delegated_ops=counts["fallback_ops"], fallback_ops={}, partitions=0), []

    nodes = [node for number, partition in enumerate(partitions) for node in _placed_nodes(partition, number)]
    nodes += _placed_nodes(module, None)
    return counts, nodes


def _converts(job: Job, op: str) -> bool:
    """Tell whether an op only changes a number format. A recipe's conversions are spelled as `alias_copy`."""
    return graphs.is_quantization(op) or (bool(job.recipe.precisions) and op == "aten.alias_copy.default")


def _warn_of_unmatched_skip_ops(job: Job, on_cpu: Counter[str], delegated: Counter[str]) -> None:
    skipped = {name for name in job.options.get("skip_ops", "").split(",") if name}
    for name in sorted(skipped - on_cpu.keys()):
        job.warn(
            f"skip_ops={name} matches no op: it takes the names in `delegated_ops`.{nearest(name, delegated)}"
        )


def _placed_nodes(module: torch.fx.GraphModule, partition: int | None) -> Iterator[PlacedNode]:
    """Describe each operator's node in one partition's graph, or in the graph that is left on the CPU."""
    for node in graphs.operator_nodes(module):
        values = [neighbour.meta.get("val") for neighbour in (*node.all_input_nodes, node)]
        leaves = torch_internals.pytree.tree_leaves(values)
        yield PlacedNode(
            op=graphs.op_name(node.target),
            origin=origins.origin(node),
            partition=partition,
            tensors=[_slot(leaf) for leaf in leaves if isinstance(leaf, torch.Tensor)],
        )


def _slot(tensor: torch.Tensor) -> Slot:
    shape = [size if isinstance(size, int) else None for size in tensor.shape]
    return str(tensor.dtype).removeprefix("torch."), shape


def rehearse_cpu(program: torch.export.ExportedProgram) -> None:
    """Lower a tiny program for the CPU, so that the warm parent has ExecuTorch's caches filled."""
    to_edge_transform_and_lower(program).to_executorch()


def rehearse_qnn(program: torch.export.ExportedProgram) -> None:
    """Take a tiny program through the Python passes of a QNN lowering, to fill their caches."""
    # Some passes export a decomposition with Dynamo.
    torch.export.export(program.module(check_guards=False), program.example_inputs[0], strict=True)
    internals.lower_without_qnn(program).to_executorch()


def rehearse_quantizer(program: torch.export.ExportedProgram) -> None:
    """Quantize a tiny program, to fill the quantizer's caches."""
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    inputs = program.example_inputs[0]
    prepared = prepare_pt2e(program.module(check_guards=False), QnnQuantizer())
    prepared(*inputs)
    torch.export.export(convert_pt2e(prepared), inputs, strict=False)
