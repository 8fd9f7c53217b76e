"""What is known of Qualcomm's HTP, through either framework. Imports no torch."""

from importlib import import_module

from suite.flows.base import ErrorModel, Flow, Job, Lowered, Runner, Skip
from suite.flows.framework import LogPatterns

# ExecuTorch's QcomChipset. ONNX Runtime takes the same numbers.
SOCS = {
    "QCM6490": 93, "QCS9100": 77, "SA8255": 52, "SA8295": 39, "SA8540": 62, "SA8797": 72, "SAR2230P": 95,
    "SC8380XP": 60, "SC8480XP": 88, "SM7675": 70, "SM8350": 30, "SM8450": 36, "SM8475": 42, "SM8550": 43,
    "SM8635": 68, "SM8650": 57, "SM8750": 69, "SM8845": 97, "SM8850": 87, "SSG2115P": 46, "SSG2125P": 58,
    "SW6100": 96, "SXR1230P": 45, "SXR2230P": 53, "SXR2330P": 75,
}  # fmt: skip
# Found by lowering a float convolution for each SoC. It does not follow the HTP generation.
SOCS_WITHOUT_FP16 = ("QCM6490", "SAR2230P", "SM7675", "SM8635", "SSG2115P", "SSG2125P", "SW6100", "SXR1230P")
LIBRARIES = {"libQnn": "qairt", "libHtp": "qairt"}

# As measured on the simulator. docs/judge.md has the figures.
ERROR_MODEL = ErrorModel(
    gates=("sigmoid", "silu", "gelu"),
    tables={"tanh": (0.0, 0.004), "sigmoid": (0.5, 0.002)},
    table_share=0.03,
    offset_inside=(
        "softplus", "mish", "log_sigmoid_forward", "glu", "elu", "celu", "selu", "expm1", "log1p",
        "atan", "atan2", "asin", "acos", "sinh", "asinh", "atanh",
    ),
)  # fmt: skip

LOGS = LogPatterns(
    errors=[r"^\[\d+\] (\S+:\d+::ERROR:(?!Thread: ).*)"],
    harmless=["unexpected GraphHtpSettings option|cpuinfo|/sys/devices|LIBNATIVE: No alternate"],
    bare_lines=[
        r"[Gg]raph prepare failed|prepare failed \(err|Oops: Could not|could not create op|MEM_ALLOC",
        r"Fail(ed)? to (finalize|compile|add node)|Lookup in \w+ tensor types",
    ],
    vague_lines=["Execute Aborted|Op creation failure|validation failed(?!,)"],
    hints={
        r"\b1002\b|QNN_COMMON_ERROR_MEM_ALLOC": "QNN error 1002: the HTP compiler could not finalize a graph "
        "whose ops it had accepted. ONNX Runtime calls it MEM_ALLOC, but it is rarely about memory.",
        r"\b3110\b": "QNN error 3110: HTP refused an op's configuration, usually its dtypes, rank or "
        "parameters.",
        r"\b6005\b": "QNN error 6005: HTP accepted an op, then refused its node in the graph.",
        r"\b6007\b": "QNN error 6007: HTP could not add a node, often for its quantization parameters.",
        r"\b14001\b|socModel 0": "QNN error 14001: the device was not created. ExecuTorch and QAIRT "
        "probably do "
        "not match; run `lowercheck doctor`.",
        r"SocModel doesn't support FP16": "This SoC has no fp16, and some op was left in float. Quantize it "
        "too.",
    },
)


class BuiltInFlow(Flow):
    """Hands its work to the first of its `modules`, which only a child imports."""

    def lower(self, job: Job) -> Lowered:
        return import_module(self.modules[0]).lower(self, job)

    def load(self, job: Job, lowered: Lowered) -> Runner:
        return import_module(self.modules[0]).load(self, job, lowered)


def check_settings(flow: Flow, job: Job, quantizer_options: tuple[str, ...]) -> None:
    if flow.precision == "fp16" and job.soc in SOCS_WITHOUT_FP16 and not job.already_quantized:
        raise Skip(f"{job.soc} has no fp16. Use a quantized flow: {flow.name}_8a8w or {flow.name}_16a8w")
    for key in quantizer_options if job.already_quantized else ():
        if key in job.options:
            warn_of_option(job, key, "it is the quantizer's, and this model came quantized")


def warn_of_option(job: Job, key: str, why: str) -> None:
    job.warn(f"--flow-option {key}={job.options[key]} has no effect: {why}")
