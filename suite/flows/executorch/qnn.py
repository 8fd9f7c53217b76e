"""The `qnn` flows: ExecuTorch's Qualcomm backend, on HTP."""

import logging
from importlib import import_module
from typing import Any

import torch
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils.utils import (
    generate_htp_compiler_spec,
    generate_qnn_executorch_compiler_spec,
    to_edge_transform_and_lower_to_qnn,
)

from suite import torch_internals
from suite.errors import nearest
from suite.flows import graphs, qairt
from suite.flows.base import Flow, Job, Lowered, activation_bits
from suite.flows.executorch import custom_ops, internals, runtime
from suite.flows.executorch.runtime import load

__all__ = ["load", "lower", "rehearse"]


class _Warnings(logging.Handler):
    """ExecuTorch warns of what compiles and then hangs a device (pytorch/executorch#23096)."""

    def __init__(self, job: Job) -> None:
        super().__init__(logging.WARNING)
        self.job = job

    def emit(self, record: logging.LogRecord) -> None:
        self.job.warn("ExecuTorch: " + " ".join(record.getMessage().split()))


def lower(flow: Flow, job: Job) -> Lowered:
    program = job.program()
    custom_ops.register()
    graphs.skip_custom(
        program.graph_module,
        lambda operator: internals.has_builder(graphs.op_name(operator)) or runtime.has_kernel(operator),
        "QNN builder and no kernel in the ExecuTorch runtime",
    )
    quantized = activation_bits(flow.precision) is not None
    if quantized and not job.already_quantized:
        program = import_module("suite.flows.executorch.quantize").quantize(flow, job, program)

    job.stage("lower")
    qairt.load()
    logging.getLogger("executorch.backends.qualcomm.partition").addHandler(_Warnings(job))
    options = job.options
    backend = generate_htp_compiler_spec(
        use_fp16=options.get("use_fp16", "0" if quantized else "1") == "1",
        use_dlbc=options.get("use_dlbc") == "1",
    )
    skipped = set(filter(None, options.get("skip_ops", "").split(",")))
    edge = to_edge_transform_and_lower_to_qnn(
        compiler_specs=generate_qnn_executorch_compiler_spec(QcomChipset[job.soc], backend),
        **_source(program),
        skip_node_op_set=skipped,
        skip_mutable_buffer=options.get("skip_mutable_buffer") == "1",
        # In a quantized graph, that is the quantizer's to do.
        convert_linear_to_conv2d=options.get("convert_linear_to_conv2d") == "1"
        and not (quantized or job.already_quantized),
    )
    where = runtime.placement(edge)
    for name in sorted(skipped - graphs.count_ops(edge.exported_program().graph_module).keys()):
        guess = nearest(name, where["delegated_ops"])
        job.warn(
            f"skip_ops={name} matches no op: it takes the edge dialect's names, as in `delegated_ops`.{guess}"
        )
    return runtime.serialize(job, edge, where)


def _source(program: torch.export.ExportedProgram) -> dict[str, Any]:
    """Before 1.6, ExecuTorch takes only a module, which it exports again."""
    if "ExportedProgram" in str(to_edge_transform_and_lower_to_qnn.__annotations__["module"]):
        return {"module": program, "inputs": None}
    inputs, shapes = torch_internals.inputs_of(program)
    return {"module": program.module(check_guards=False), "inputs": inputs, "dynamic_shapes": shapes}


def rehearse(program: torch.export.ExportedProgram) -> None:
    internals.lower_without_qnn(program).to_executorch()
