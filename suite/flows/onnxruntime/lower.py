"""The `ort_qnn` flows and the `ort_cpu` control."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import onnx
import onnxruntime as ort
import torch
from onnxscript import opset18

from suite import torch_internals
from suite.flows import graphs, qairt
from suite.flows.base import Flow, Job, Lowered, Runner, activation_bits
from suite.flows.builtin import ORT_PROVIDER_OPTIONS, SOCS
from suite.flows.onnxruntime import internals, sessions

_PROVIDER = "QNNExecutionProvider"
_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear")


def lower(flow: Flow, job: Job) -> Lowered:
    model = job.onnx_model or _export(job)
    if activation_bits(flow.precision) and not job.already_quantized:
        model = import_module("suite.flows.onnxruntime.quantize").quantize(flow, job, model)

    job.stage("lower")
    if flow.control:
        nodes = onnx.load(model, load_external_data=False).graph.node
        session = sessions.cpu_session(model, optimize=True)
        return Lowered(artifact=model, delegated_ops=Counter(node.op_type for node in nodes), state=session)

    session = _qnn_session(job, model, {"session.record_ep_graph_assignment_info": "1"})
    where = _placement(session)
    if job.keep_artifacts and where["partitions"]:
        job.stage("serialize")
        context = job.folder / "model_ctx.onnx"
        _qnn_session(
            job,
            model,
            {"ep.context_enable": "1", "ep.context_embed_mode": "1", "ep.context_file_path": str(context)},
        )
        model = context
    return Lowered(artifact=model, state=session, **where)


def load(job: Job, lowered: Lowered) -> Runner:
    return sessions.runner(lowered.state)


def _split_six(x: Any) -> Any:
    return opset18.Split(x, axis=-1, num_outputs=6)


def _export(job: Job) -> Path:
    program = job.program()
    translations = {
        operator: _split_six
        for operator in graphs.custom_operators(program.graph_module)
        if graphs.op_name(operator) == "lowercheck.split6.default"
    }
    graphs.skip_custom(
        program.graph_module,
        lambda operator: operator in translations or torch_internals.has_onnx_translation(operator),
        "ONNX translation",
    )
    model = job.folder / "model.onnx"
    torch.onnx.export(program, custom_translation_table=translations, verbose=False).save(model)
    try:
        job.rung("ONNX model on the CPU provider", sessions.run_on_cpu(model, job.calls))
    except internals.NoKernel:
        job.warn("the CPU provider has no kernel for this ONNX model, so the export was not checked apart")
    return model


@cache
def _qnn_devices() -> list[Any]:
    import onnxruntime_qnn

    ort.register_execution_provider_library(_PROVIDER, onnxruntime_qnn.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == _PROVIDER]
    if not devices:
        raise RuntimeError("the QNN execution provider offers no device")
    return devices


def _qnn_session(job: Job, model: Path, config: Mapping[str, str]) -> ort.InferenceSession:
    provider = {
        "backend_path": qairt.load(),
        "soc_model": str(SOCS[job.soc]),
        "enable_htp_fp16_precision": "1",
        **{key: value for key, value in job.options.items() if key in ORT_PROVIDER_OPTIONS},
    }
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    if job.verbose:
        # Only at this level does the provider pass on what the HTP compiler says.
        ort.set_default_logger_severity(0)
        options.log_severity_level = 0
    for key, value in config.items():
        options.add_session_config_entry(key, value)
    options.add_provider_for_devices(_qnn_devices(), provider)
    return ort.InferenceSession(model, options, enable_fallback=False)


def _placement(session: ort.InferenceSession) -> dict[str, Any]:
    delegated: Counter[str] = Counter()
    cpu: Counter[str] = Counter()
    partitions = 0
    for subgraph in session.get_provider_graph_assignment_info():
        on_qnn = subgraph.ep_name == _PROVIDER
        partitions += on_qnn
        (delegated if on_qnn else cpu).update(node.op_type for node in subgraph.get_nodes())
    return graphs.split_placement(delegated, cpu, partitions, _CONVERSIONS.__contains__)


def rehearse(program: torch.export.ExportedProgram) -> None:
    sessions.cpu_session(torch.onnx.export(program, verbose=False).model_proto.SerializeToString())
