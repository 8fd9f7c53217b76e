"""What is known of Qualcomm's HTP, through either framework. Imports no torch."""

import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from suite.flows.base import Flow, Job, Lowered, PlacedNode, Skip, precision_of
from suite.flows.framework import LogPatterns
from suite.flows.htp.error_model import ERROR_MODEL as ERROR_MODEL
from suite.records.precision import FP16

if TYPE_CHECKING:
    from suite.flows.runner import Runner

# ExecuTorch's QcomChipset. ONNX Runtime takes the same numbers.
SOCS = {
    "QCM6490": 93, "QCS9100": 77, "SA8255": 52, "SA8295": 39, "SA8540": 62, "SA8797": 72, "SAR2230P": 95,
    "SC8380XP": 60, "SC8480XP": 88, "SM7675": 70, "SM8350": 30, "SM8450": 36, "SM8475": 42, "SM8550": 43,
    "SM8635": 68, "SM8650": 57, "SM8750": 69, "SM8845": 97, "SM8850": 87, "SSG2115P": 46, "SSG2125P": 58,
    "SW6100": 96, "SXR1230P": 45, "SXR2230P": 53, "SXR2330P": 75,
}  # fmt: skip
# A float convolution does not lower for these SoCs. The list does not follow the HTP generation.
SOCS_WITHOUT_FP16 = ("QCM6490", "SAR2230P", "SM7675", "SM8635", "SSG2115P", "SSG2125P", "SW6100", "SXR1230P")
_FIX_SIZES = "Lower the model once for each size that you need."
_FIX_ONNX_SIZES = (
    "HTP takes only fixed sizes. Where the graph computes a size, as for NonZero, Range or Pad, store it as "
    "a constant, or cut the model there with onnx.utils.extract_model and give each part fixed sizes."
)
# ONNX demands int64 of most other ops' shapes, axes and indices.
_ONNX_OPS_WITH_INT32_INDICES = ("Gather", "GatherElements", "ScatterElements")
# Qnn_DataType_t. The high byte is the kind, and the low one is the bits, written in hex as if in decimal.
_KINDS = {0: "int", 1: "uint", 2: "float", 3: "signed fixed-point ", 4: "unsigned fixed-point "}
_DTYPES = {
    kind << 8 | int(bits, 16): name + bits
    for kind, name in _KINDS.items()
    for bits in ("4", "8", "16", "32", "64")
}
_DTYPES[0x508] = "bool"
# A single digit is more likely ONNX's number for a dtype than QNN's.
_CODE = r"(?:0x[0-9a-fA-F]{1,4}|\d{2,4})(?![\w-]|\.\d)"
# The wordings in which QNN and ONNX Runtime log such numbers: one, or two that are compared.
# HTP's compiler also logs "dtype N", but that N is of an enumeration of its own.
_LOGGED_DTYPES = re.compile(
    rf"(?:\bdata ?type(?: passed)?[:=]?|mismatching datatypes\.|datatype and op definition) ?{_CODE}"
    rf"(?:(?: != | vs |, expected ){_CODE})?",
    re.IGNORECASE,
)
# The QNN ops that frameworks put round the op that they mean, to change its layout or its dtype.
CONVERSIONS = ("Cast", "Quantize", "Dequantize", "Convert")
PLUMBING = ("Transpose", "Reshape", "Squeeze", "ExpandDims", *CONVERSIONS)
# QNN's defaults for the parameters that a framework may leave out, where they are not 0.
DEFAULTS = {"largest": "1", "beta": "1"}
# What is said in place of the scales of a tensor that has many.
MANY_SCALES = "scales per channel or block"
# HTP's compiler logs this when it has no kernel for the tensors of an op that it had accepted.
NO_KERNEL_FITS = "Op creation failure"
# The owner of each native library, by the start of its name.
LIBRARIES = {"libQnn": "qairt", "libHtp": "qairt"}

# Where the calling thread waits while HTP's own threads run a graph.
WAITING_FRAME = "continue_execution_fast"

LOGS = LogPatterns(
    errors=[r"^\[\d+\] (\S+:\d+::ERROR:(?!Thread: ).*)"],
    harmless=["unexpected GraphHtpSettings option|cpuinfo|/sys/devices|LIBNATIVE: No alternate"],
    bare_lines=[
        r"[Gg]raph prepare failed|prepare failed \(err|Oops: Could not|could not create op|MEM_ALLOC",
        r"Fail(ed)? to (finalize|compile|add node)|Lookup in \w+ tensor types",
    ],
    vague_lines=["Execute Aborted|Op creation failure|validation failed(?!,)"],
    hints={
        r"\bV?TCM\b": "One op needs more of HTP's on-chip memory (TCM) than there is, even when it is tiled. "
        "Make its tensors smaller along the axes that it must see whole, or give it fewer bits.",
        "(?i)dynamic (size|tensor|dim)": f"HTP takes only fixed sizes. {_FIX_SIZES}",
        r"\b1002\b|QNN_COMMON_ERROR_MEM_ALLOC": "QNN error 1002: the HTP compiler could not finalize a graph "
        "whose ops it had accepted. ONNX Runtime calls it MEM_ALLOC, but it is rarely about memory.",
        r"\b3110\b": "QNN error 3110: HTP refused an op's configuration, usually its dtypes, rank or "
        "parameters.",
        r"\b6005\b": "QNN error 6005: HTP accepted an op, then refused its node in the graph.",
        r"\b6007\b": "QNN error 6007: HTP could not add a node, often for its quantization parameters.",
        r"\b14001\b|socModel 0": "QNN error 14001: the device was not created. "
        "The framework and QAIRT probably do not match; run `lowercheck doctor`.",
        r"SocModel doesn't support FP16": "This SoC has no fp16, and some op was left in float. "
        "Quantize it too.",
    },
)


class BuiltInFlow(Flow):
    """Hands its work to the modules in its framework's folder, which only a child imports."""

    def _module(self, name: str) -> ModuleType:
        """Import a module of the package that defines this flow's class."""
        return import_module(f"{self.__module__}.{name}")

    def adopt(self, job: Job, file: Path, outputs: int | None) -> Lowered:
        return self._module("compiled").adopt(self, job, file, outputs)

    def device_files(self, lowered: Lowered, soc: str, judging: str) -> Mapping[str, str]:
        if self.control:
            return {}
        return self._module("device").files(lowered, soc, judging)

    def lower(self, job: Job) -> Lowered:
        return self._module("lower").lower(self, job)

    def load(self, job: Job, lowered: Lowered) -> "Runner":
        return self._module("runner").load(self, job, lowered)


def check_settings(flow: Flow, job: Job, quantizer_options: tuple[str, ...]) -> None:
    """Skip a float model on an SoC that has no fp16, and warn of the settings that have no effect."""
    precision, recipe = precision_of(flow), job.recipe
    if precision == FP16 and job.soc in SOCS_WITHOUT_FP16 and not job.already_quantized:
        raise Skip(f"{job.soc} has no fp16. Use a quantized flow: {flow.name}_8a8w or {flow.name}_16a8w")

    if job.already_quantized or precision.is_float:
        if recipe.per_channel or recipe.calibration != "minmax" or recipe.weights != "minmax":
            job.warn("nothing is quantized here, so the recipe's settings for the quantizer have no effect")
    elif recipe.weights not in ("minmax", *flow.weight_methods):
        job.warn(f'the recipe\'s weights = "{recipe.weights}" has no effect: {flow.name} has no such method')

    for key in quantizer_options:
        if job.already_quantized and key in job.options:
            warn_of_option(job, key, "it is the quantizer's, and this model came quantized")


def warn_of_option(job: Job, key: str, why: str) -> None:
    """Warn that one of the job's flow options has no effect."""
    job.warn(f"--flow-option {key}={job.options[key]} has no effect: {why}")


def decode_dtypes(text: str) -> str:
    """Name each dtype that QNN logged as a number, in decimal or in hex, and leave every other number."""

    def name(code: re.Match[str]) -> str:
        base = 16 if "x" in code[0] else 10
        return _DTYPES.get(int(code[0], base), code[0])

    return _LOGGED_DTYPES.sub(lambda phrase: re.sub(_CODE, name, phrase[0]), text)


def tensor_text(dtype: int, shape: Sequence[int]) -> str:
    """Describe a QNN tensor by its dtype and shape, as in uq8[1,4]."""
    name = (
        _DTYPES.get(dtype, str(dtype))
        .replace("unsigned fixed-point ", "uq")
        .replace("signed fixed-point ", "q")
    )
    return f"{name}[{','.join(map(str, shape))}]"


def scale_text(scale: float, offset: int) -> str:
    """Describe a tensor's quantization. QNN's offset is the negative of the zero point."""
    return f"scale {scale:.4g}, zero point {-offset}"


def value_text(value: Any) -> str:
    """Write the value of a QNN op's parameter, in the same way for either framework."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(value_text, value))}]"
    return f"{float(value):.6g}" if isinstance(value, int | float) else str(value)


def obstacle(node: PlacedNode, dynamic_sizes: str, *, in_onnx_file: bool = False) -> tuple[str, str]:
    """Return what HTP is known not to take in this node's tensors, and a remedy that fits the model."""
    dtypes = {dtype for dtype, _ in node.tensors}
    shapes = [shape for _, shape in node.tensors]
    if any(None in shape for shape in shapes):
        if dynamic_sizes:
            return f"it has a dynamic size: {dynamic_sizes}", _FIX_SIZES
        if in_onnx_file:
            return "a size is not known before the model runs", _FIX_ONNX_SIZES
        return (
            "a size depends on the data",
            "Give the result a fixed size, with a mask or topk in place of a selection.",
        )
    if (rank := max(map(len, shapes), default=0)) > 5:
        return (
            f"it has a tensor of rank {rank}",
            "HTP takes rank 5 at most. Merge axes with reshape before it.",
        )
    if "float64" in dtypes:
        return "it has a float64 tensor", "Compute it in float32."
    if "bfloat16" in dtypes:
        return "it has a bfloat16 tensor", "Convert the model and its inputs to float32, and export it again."
    if "int64" in dtypes:
        # Where the framework gave a reason of its own, other indices are a guess.
        if (in_onnx_file or node.reason) and node.op not in _ONNX_OPS_WITH_INT32_INDICES:
            return "it has an int64 tensor", ""
        return "it has an int64 tensor", "If HTP has this op, int32 indices may let it run there."
    return "", ""
