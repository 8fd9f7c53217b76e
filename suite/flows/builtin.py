"""The built-in flows: what the controller knows of each, and which module does its work in the child."""

from importlib import import_module
from typing import Any

from suite.errors import unknown
from suite.flows.base import SWITCH, Flow, Job, Lowered, Runner, Skip, activation_bits

# ExecuTorch's QcomChipset. ONNX Runtime takes the same numbers.
SOCS = {
    "QCM6490": 93, "QCS9100": 77, "SA8255": 52, "SA8295": 39, "SA8540": 62, "SA8797": 72, "SAR2230P": 95,
    "SC8380XP": 60, "SC8480XP": 88, "SM7675": 70, "SM8350": 30, "SM8450": 36, "SM8475": 42, "SM8550": 43,
    "SM8635": 68, "SM8650": 57, "SM8750": 69, "SM8845": 97, "SM8850": 87, "SSG2115P": 46, "SSG2125P": 58,
    "SW6100": 96, "SXR1230P": 45, "SXR2230P": 53, "SXR2330P": 75,
}  # fmt: skip
# Found by lowering a float convolution for each SoC. It does not follow the HTP generation.
SOCS_WITHOUT_FP16 = ("QCM6490", "SAR2230P", "SM7675", "SM8635", "SSG2115P", "SSG2125P", "SW6100", "SXR1230P")
_PERFORMANCE_MODES = (
    "balanced", "burst", "default", "extreme_power_saver", "high_performance", "high_power_saver",
    "low_balanced", "low_power_saver", "power_saver", "sustained_high_performance",
)  # fmt: skip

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
_QUANTIZER_OPTIONS = (
    "per_channel", "per_channel_conv", "per_channel_linear", "block_size", "convert_linear_to_conv2d",
)  # fmt: skip


class BuiltIn(Flow):
    """Hands its work to the last of its `modules`."""

    def __init__(self, name: str, precision: str, **attributes: Any) -> None:
        self.name, self.precision = name, precision
        vars(self).update(attributes)

    def lower(self, job: Job) -> Lowered:
        if self.precision == "fp16" and job.soc in SOCS_WITHOUT_FP16 and not job.already_quantized:
            raise Skip(f"{job.soc} has no fp16. Use a quantized flow: {self.name}_8a8w or {self.name}_16a8w")
        for key, value in job.options.items():
            if why := self._why_ignored(job, key, value):
                job.warn(f"--flow-option {key}={value} has no effect: {why}")
        return import_module(self.modules[-1]).lower(self, job)

    def _why_ignored(self, job: Job, key: str, value: str) -> str:
        if key == "htp_arch":
            return "the provider takes the architecture from the SoC, so give --soc"
        if (key, value) == ("enable_htp_fp16_precision", "0"):
            return "since QAIRT 2.35, HTP computes every float model in fp16"
        if key == "htp_performance_mode" and value not in _PERFORMANCE_MODES:
            return str(unknown("mode", value, _PERFORMANCE_MODES))
        if key == "vtcm_mb" and not int(value):
            return "the provider takes only a size above 0"
        if job.already_quantized and key in _QUANTIZER_OPTIONS:
            return "it is the quantizer's, and this model came quantized"
        return ""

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
