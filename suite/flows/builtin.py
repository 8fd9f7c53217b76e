"""The built-in flows: what the controller knows of each, and which module does its work in the child."""

from importlib import import_module
from typing import Any

from suite.flows.base import SWITCH, Flow, Job, Lowered, Runner, activation_bits

# ExecuTorch's QcomChipset. ONNX Runtime takes the same numbers.
SOCS = {
    "QCM6490": 93, "QCS9100": 77, "SA8255": 52, "SA8295": 39, "SA8540": 62, "SA8797": 72, "SAR2230P": 95,
    "SC8380XP": 60, "SC8480XP": 88, "SM7675": 70, "SM8350": 30, "SM8450": 36, "SM8475": 42, "SM8550": 43,
    "SM8635": 68, "SM8650": 57, "SM8750": 69, "SM8845": 97, "SM8850": 87, "SSG2115P": 46, "SSG2125P": 58,
    "SW6100": 96, "SXR1230P": 45, "SXR2230P": 53, "SXR2330P": 75,
}  # fmt: skip
# HTP v68, from before Snapdragon 8 Gen 1.
SOCS_WITHOUT_FP16 = ("QCM6490", "SA8295", "SA8540", "SM8350")

ORT_PROVIDER_OPTIONS = {
    "enable_htp_fp16_precision": SWITCH,
    "enable_htp_fp16_clamp_overflow": SWITCH,
    "enable_htp_monolithic_lstm": SWITCH,
    "htp_arch": r"\d+",
    "htp_graph_finalization_optimization_mode": r"[0-3]",
    "htp_performance_mode": r"[a-z_]+",
    "offload_graph_io_quantization": SWITCH,
    "vtcm_mb": r"\d+",
}
_QNN_OPTIONS = {
    "convert_linear_to_conv2d": SWITCH,
    "skip_mutable_buffer": SWITCH,
    "skip_ops": r"[\w.]+(,[\w.]+)*",
    "use_dlbc": SWITCH,
    "use_fp16": SWITCH,
}


class BuiltIn(Flow):
    """Hands its work to the last of its `modules`."""

    def __init__(self, name: str, precision: str, **attributes: Any) -> None:
        self.name, self.precision = name, precision
        vars(self).update(attributes)

    def lower(self, job: Job) -> Lowered:
        if self.precision == "fp16" and job.soc in SOCS_WITHOUT_FP16:
            job.warn(f"the HTP simulator runs fp16 for {job.soc}, but a device of that generation may not")
        return import_module(self.modules[-1]).lower(self, job)

    def load(self, job: Job, lowered: Lowered) -> Runner:
        return import_module(self.modules[-1]).load(job, lowered)


def _executorch(name: str, module: str, precision: str = "fp32", **attributes: Any) -> Flow:
    quantizer = ["suite.flows.executorch.quantize"] if activation_bits(precision) else []
    return BuiltIn(
        name,
        precision,
        framework="executorch",
        keeps_state=True,
        packages=("torch", "torchao", "executorch"),
        modules=(*quantizer, f"suite.flows.executorch.{module}"),
        **attributes,
    )


def _qnn(name: str, precision: str, **options: str) -> Flow:
    if activation_bits(precision):
        options |= {"per_channel_conv": SWITCH, "per_channel_linear": SWITCH}
    return _executorch(name, "qnn", precision, backend="qualcomm", options=_QNN_OPTIONS | options)


def _onnxruntime(name: str, precision: str, control: bool = False) -> Flow:
    quantized = activation_bits(precision) is not None
    return BuiltIn(
        name,
        precision,
        framework="onnxruntime",
        backend="ort_cpu" if control else "ort_qnn",
        control=control,
        takes_onnx=True,
        options={} if control else ORT_PROVIDER_OPTIONS | ({"per_channel": SWITCH} if quantized else {}),
        packages=("torch", "onnx", "onnxscript", "onnxruntime", *([] if control else ["onnxruntime-qnn"])),
        modules=(
            *(["suite.flows.onnxruntime.quantize"] if quantized else []),
            "suite.flows.onnxruntime.lower",
        ),
    )


BUILT_IN = {
    flow.name: flow
    for flow in [
        _qnn("qnn", "fp16"),
        _qnn("qnn_8a8w", "8a8w"),
        _qnn("qnn_16a8w", "16a8w"),
        _qnn("qnn_16a16w", "16a16w"),
        _qnn("qnn_16a4w", "16a4w"),
        _qnn("qnn_16a4w_block", "16a4w_block", block_size=r"[1-9]\d*"),
        _onnxruntime("ort_qnn", "fp16"),
        _onnxruntime("ort_qnn_8a8w", "8a8w"),
        _onnxruntime("ort_qnn_16a8w", "16a8w"),
        _executorch("portable", "cpu", backend="portable", control=True),
        _executorch("xnnpack", "cpu", backend="xnnpack", control=True),
        _onnxruntime("ort_cpu", "fp32", control=True),
    ]
}


def uses_qnn(flow: Flow) -> bool:
    return flow.name in BUILT_IN and not flow.control
