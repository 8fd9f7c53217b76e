"""Makes a QDQ model with ONNX Runtime's quantizer, configured for the QNN provider."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model

from suite.flows.base import Flow, Job, Tensors, activation_bits
from suite.flows.onnxruntime import sessions


class _Inputs(quantization.CalibrationDataReader):
    def __init__(self, names: Sequence[str], calls: Sequence[Tensors]) -> None:
        self.feeds = (sessions.feed(names, inputs) for inputs in calls)

    def get_next(self) -> dict[str, Any] | None:
        return next(self.feeds, None)


def quantize(flow: Flow, job: Job, model: Path) -> Path:
    job.stage("quantize")
    prepared, qdq = job.folder / "prepared.onnx", job.folder / "model_qdq.onnx"
    if qnn_preprocess_model(model, prepared):
        model = prepared
        job.rung("graph prepared for quantization", sessions.run_on_cpu(prepared, job.calls))

    graph = onnx.load(model, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    types = quantization.QuantType
    config = get_qnn_qdq_config(
        model,
        _Inputs([each.name for each in graph.input if each.name not in constants], job.calibration),
        activation_type=types.QUInt16 if activation_bits(flow.precision) == 16 else types.QUInt8,
        weight_type=types.QInt8 if job.options.get("per_channel") == "1" else types.QUInt8,
        per_channel=job.options.get("per_channel") == "1",
    )
    quantization.quantize(model, qdq, config)

    run = sessions.runner(sessions.cpu_session(qdq))
    nodes = onnx.load(qdq, load_external_data=False).graph.node
    job.simulation(
        lambda calls: [run(inputs) for inputs in calls],
        quantized=any(node.op_type == "DequantizeLinear" for node in nodes),
    )
    return qdq
