"""Runs an ExecuTorch lowering, and reports what each of its steps made. Runs in the child."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from executorch.runtime import Runtime
from torch.export.graph_signature import OutputKind

from suite.core import torch_internals
from suite.core.errors import nearest
from suite.flows import arithmetic, graphs, htp, places
from suite.flows.base import (
    CallingConvention,
    Flow,
    Job,
    Lowered,
    PlacedNode,
    Runner,
    Skip,
    Tensors,
    activation_bits,
)
from suite.flows.executorch import compiled, internals, source
from suite.flows.executorch.dim_orders import with_dim_orders
from suite.flows.executorch.inspection import Inspector
from suite.flows.lowering import Lowering, Setup
from suite.records.result import Stage

# Importing the runtime's extension module takes a while, so the warm parent does it.
_RUNTIME = Runtime.get()
_QUANTIZER_OPTIONS = ("per_channel_conv", "per_channel_linear", "block_size", "convert_linear_to_conv2d")
_INITIALISES_BUFFERS = (
    "the .pte was built with InitializedMutableBufferPass. Build yours with it too, since a plain "
    "to_executorch() does not store the first value of a buffer that the model mutates"
)
_OBSERVES_ALL_INPUTS = (
    "the ranges were calibrated with MinMaxObserver. Give that to your own quantizer as act_observer, since "
    "its default, a moving average, all but ignores every calibration input after the first"
)


class _Warnings(logging.Handler):
    """ExecuTorch warns of what compiles and then hangs a device (pytorch/executorch#23096)."""

    def __init__(self, job: Job) -> None:
        super().__init__(logging.WARNING)
        self.job = job

    def emit(self, record: logging.LogRecord) -> None:
        self.job.warn("ExecuTorch: " + " ".join(record.getMessage().split()))


def lower(flow: Flow, job: Job) -> Lowered:
    program = job.program()
    inputs, shapes = torch_internals.inputs_of(program)
    lowering = Lowering(
        flow.snippets(Setup.of(job)), job, program=program, inputs=inputs, dynamic_shapes=shapes
    )
    lowering.run("recipe", announce=False)
    if flow.control:
        graphs.skip_custom(program.graph_module, _has_kernel, "kernel in the ExecuTorch runtime")
    else:
        htp.check_settings(flow, job, _QUANTIZER_OPTIONS)
        internals.register_custom_ops()
        graphs.skip_custom(
            program.graph_module,
            lambda operator: internals.has_builder(graphs.op_name(operator)) or _has_kernel(operator),
            "QNN builder and no kernel in the ExecuTorch runtime",
        )
        logging.getLogger("executorch.backends.qualcomm.partition").addHandler(_Warnings(job))
    also_kept, inspector = [], job.inspect_in and Inspector(job, flow.control)
    if activation_bits(flow.precision) and not job.already_quantized:
        _quantize(flow, job, lowering)
        if job.keep_artifacts:
            torch.export.save(lowering.names["program"], quantized := job.folder / "model_quantized.pt2")
            also_kept.append(quantized)
    if activation_bits(flow.precision):
        quantized_graph = lowering.names["program"].graph_module
        if any(map(graphs.is_quantization, graphs.count_ops(quantized_graph))):
            arithmetic.warn_if_mostly_float(job, arithmetic.of_exported_graph(quantized_graph))

    if inspector:
        inspector.enter(Stage.LOWER)
    where = _placement(lowering.run("lower")["edge"], job)
    if inspector:
        inspector.enter(Stage.SERIALIZE)
    if flow.name == "portable":
        where = {"delegated_ops": where["fallback_ops"]}
    made = lowering.run("serialize")
    artifact = job.folder / "model.pte"
    artifact.write_bytes(made["data"])
    signature = made["pte"].exported_program().graph_signature
    written = [spec.target for spec in signature.output_specs if spec.kind == OutputKind.USER_INPUT_MUTATION]
    convention = CallingConvention(
        list(map(signature.user_inputs.index, written)), list(signature.buffers_to_mutate.values())
    )
    convention = with_dim_orders(convention, made["pte"].executorch_program.execution_plan[0])
    if job.mutated_buffers:
        job.warn(_INITIALISES_BUFFERS)
    return Lowered(
        artifact=artifact, convention=convention, also_kept=also_kept, setup=Setup.of(job), **where
    )


def load(flow: Flow, job: Job, lowered: Lowered) -> Runner:
    if lowered.built:
        made = compiled.load_method(lowered.artifact, lowered.built)
    else:
        loading = Lowering(flow.snippets(Setup.of(job)), job, data=lowered.artifact.read_bytes())
        made = loading.run("load", announce=False)
    convention = lowered.convention

    def run(inputs: Tensors) -> list[Any]:
        returned = made["method"].execute(inputs)
        mutated = dict(zip(convention.inputs_returned_first, returned, strict=False))
        return [
            *returned[len(mutated) :],
            *(mutated.get(position, inputs[position]) for position in job.mutated_inputs),
            *(
                internals.buffer(made["method"], name) if name in convention.readable_buffers else None
                for name in job.mutated_buffers
            ),
        ]

    return run


def _has_kernel(operator: Any) -> bool:
    prefix = operator.name().split(".")[0]
    return any(name.split(".")[0] == prefix for name in _RUNTIME.operator_registry.operator_names)


def _quantize(flow: Flow, job: Job, lowering: Lowering) -> None:
    made = lowering.run("quantizer")
    if len(job.calibration) > 1 and job.recipe.calibration == "minmax":
        job.warn(_OBSERVES_ALL_INPUTS)
    annotated = made["quantizer"].get_supported_ops()
    graphs.skip_custom(
        made["module"], lambda op: op in annotated or _has_kernel(op), "annotation in QnnQuantizer"
    )
    if flow.precision == "16a4w_block" and not made["quantizer"].block_size_map:
        size = job.options.get("block_size", source.BLOCK_SIZE)
        raise Skip(f"no linear or conv2d weight has input channels in whole blocks of {size}")

    def judge_prepared(module: Any, calls: Sequence[Tensors]) -> None:
        job.rung("graph prepared for quantization", job.run_module(module, calls))

    made["run"] = judge_prepared
    observed = lowering.run("prepare")["prepared"].graph.nodes
    if all(node.op != "call_module" for node in observed) and job.quantizes_edges():
        lowering.snippets = flow.snippets(replace(Setup.of(job), quantized_edges=True))
        made["program"] = job.program()
        lowering.run("quantizer")
        lowering.run("prepare")
    if job.calibration is not job.calls:
        # The observers must see the calibration inputs alone, and a prepared graph cannot always be copied.
        judge_prepared(made["prepared"], job.calls)
        made.update(module=job.program().module(check_guards=False), run=job.run_module)
        lowering.run("prepare")
    converted = lowering.run("convert")["converted"]
    job.simulation(
        lambda calls: job.run_module(converted, calls),
        quantized=any(map(graphs.is_quantization, graphs.count_ops(converted))),
    )
    # Lowering changes constants in place, and the judge may run the simulation again.
    made["program"] = torch_internals.copy_program(lowering.run("export")["program"])


def _placement(edge: Any, job: Job) -> dict[str, Any]:
    module = edge.exported_program().graph_module
    partitions = get_lowered_backend_modules(module)
    delegated: Counter[str] = Counter()
    for partition in partitions:
        delegated += graphs.count_ops(partition.original_module.graph_module)
    cpu = {name: n for name, n in graphs.count_ops(module).items() if "executorch_call_delegate" not in name}
    for name in sorted(set(job.options.get("skip_ops", "").split(",")) - {"", *cpu}):
        job.warn(
            f"skip_ops={name} matches no op: it takes the names in `delegated_ops`.{nearest(name, delegated)}"
        )
    nodes = [
        each for n, part in enumerate(partitions) for each in _placed(part.original_module.graph_module, n)
    ]
    nodes += _placed(module, None)
    return graphs.split_placement(delegated, cpu, len(partitions), graphs.is_quantization) | {"nodes": nodes}


def _placed(module: torch.fx.GraphModule, partition: int | None) -> Iterator[PlacedNode]:
    for node in graphs.operator_nodes(module):
        values = torch_internals.pytree.tree_leaves(
            [each.meta.get("val") for each in (*node.all_input_nodes, node)]
        )
        tensors = [
            (
                str(each.dtype).removeprefix("torch."),
                [size if isinstance(size, int) else None for size in each.shape],
            )
            for each in values
            if isinstance(each, torch.Tensor)
        ]
        origin = places.origin(node.meta.get("stack_trace"))
        yield PlacedNode(op=graphs.op_name(node.target), origin=origin, partition=partition, tensors=tensors)


def rehearse_cpu(program: torch.export.ExportedProgram) -> None:
    to_edge_transform_and_lower(program).to_executorch()


def rehearse_qnn(program: torch.export.ExportedProgram) -> None:
    # Some passes export a decomposition with Dynamo.
    torch.export.export(program.module(check_guards=False), program.example_inputs[0], strict=True)
    internals.lower_without_qnn(program).to_executorch()


def rehearse_quantizer(program: torch.export.ExportedProgram) -> None:
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    prepared, inputs = (
        prepare_pt2e(program.module(check_guards=False), QnnQuantizer()),
        program.example_inputs[0],
    )
    prepared(*inputs)
    torch.export.export(convert_pt2e(prepared), inputs, strict=False)
