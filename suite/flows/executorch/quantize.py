"""Quantizes an exported graph with ExecuTorch's QnnQuantizer."""

import torch
from executorch.backends.qualcomm.quantizer.quantizer import ModuleQConfig, QnnQuantizer, QuantDtype
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from torchao.quantization.pt2e import MinMaxObserver
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from suite import torch_internals
from suite.flows import graphs
from suite.flows.base import Flow, Job, Skip
from suite.flows.executorch import runtime

BLOCK_SIZE = 16
_LINEAR = torch.ops.aten.linear.default
_BLOCKED = (_LINEAR, torch.ops.aten.conv2d.default)


def quantize(flow: Flow, job: Job, program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    job.stage("quantize")
    module = program.module(check_guards=False)
    quantizer = QnnQuantizer(soc_model=QcomChipset[job.soc])
    graphs.skip_custom(
        module,
        lambda operator: operator in quantizer.get_supported_ops() or runtime.has_kernel(operator),
        "annotation in QnnQuantizer",
    )
    config = {
        "quant_dtype": QuantDtype[f"use_{flow.precision}"],
        "is_conv_per_channel": job.options.get("per_channel_conv", "1") == "1",
        "is_linear_per_channel": job.options.get("per_channel_linear") == "1",
        # The default, a moving average, all but ignores every calibration input after the first.
        "act_observer": MinMaxObserver if len(job.calibration) > 1 else None,
    }
    quantizer.set_default_quant_config(**config)
    if job.options.get("convert_linear_to_conv2d") == "1":
        quantizer.set_convert_linear_to_conv2d(True)
    if flow.precision == "16a4w_block":
        quantizer.set_block_size_map(_blocks(module, int(job.options.get("block_size", BLOCK_SIZE))))
        # A config holds one block shape, the last one set, so weights of another rank need their own.
        quantizer.set_submodule_qconfig_list([(lambda node: node.target is _LINEAR, ModuleQConfig(**config))])

    prepared = prepare_pt2e(module, quantizer)
    # The observers must see the calibration inputs alone, and a prepared graph cannot always be copied.
    same = job.calibration is job.calls
    judged = prepared if same else prepare_pt2e(job.program().module(check_guards=False), quantizer)
    job.rung("graph prepared for quantization", job.run_module(judged, job.calls))
    if not same:
        job.run_module(prepared, job.calibration)
    converted = convert_pt2e(prepared)
    job.simulation(
        lambda calls: job.run_module(converted, calls),
        quantized=any(map(graphs.is_quantization, graphs.count_ops(converted))),
    )
    # Lowering changes constants in place, and the judge may run the simulation again.
    return torch_internals.copy_program(torch_internals.export_like(converted, program))


def _blocks(module: torch.fx.GraphModule, size: int) -> dict[str, tuple[int, ...]]:
    """A block shape for each weight whose input channels make whole blocks."""
    blocks = {}
    for node in module.graph.nodes:
        if node.target in _BLOCKED and (shape := node.args[1].meta["val"].shape)[1] % size == 0:
            blocks[node.name] = (1, size, *[1] * (len(shape) - 2))
    if not blocks:
        raise Skip(f"no linear or conv2d weight has input channels in whole blocks of {size}")
    return blocks


def rehearse(program: torch.export.ExportedProgram) -> None:
    prepared = prepare_pt2e(program.module(check_guards=False), QnnQuantizer())
    prepared(*program.example_inputs[0])
    torch_internals.export_like(convert_pt2e(prepared), program)
