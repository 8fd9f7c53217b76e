"""What ONNX Runtime logs and raises."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from suite.flows.framework import LogPatterns

# The errors that ONNX Runtime raises as it writes a model with its QNN contexts, after every partition has
# compiled. Each pattern has its root.
CONTEXT_FAULTS = {
    "Encountered an invalid node while compiling": (
        "ONNX Runtime's list of context nodes, in which `CreateEpContextModel` misses a compiled partition"
    ),
    r'In Node, \("[^"]{0,200}", (?:Loop|Scan|If),': (
        "ONNX Runtime's `CreateEpContextModel`, whose copy of a node with a subgraph is invalid"
    ),
}
CONTEXT_FAULT = "|".join(CONTEXT_FAULTS)
# The provider says this of any op type that it keeps on the CPU, whether or not it was given that option.
KEPT_BY_AFFINITY = "filtered off QNN by the op_affinity"
PATTERNS = LogPatterns(
    # The first pattern is ONNX Runtime's own error, and the second is one of QNN's that it passes on.
    errors=[
        r"\[E:onnxruntime:[^\]\n]{0,300}\] (.*)",
        r"\[[VIW]:onnxruntime:[^\]\n]{0,300}\] ( *<E>.*|\S+\.(?:cc|h|cpp):\d+:+ERROR:.*)",
    ],
    harmless=["File mapped weights|EPContext encryption"],
    chatter=[r".*\[[VIW]:onnxruntime"],
    verbose=[r"(?>.*?\[[VI]:onnxruntime)(?!.*(?:<E>|ERROR))"],
    validation_ends=[r"backendValidateOpConfig\(\) failed|Number of partitions supported"],
    bare_exceptions=[
        "Failed to (compose Qnn graph|finalize QNN graph|create QNN|setup Qnn)|QNN graph execute error"
    ],
    bare_lines=[r"QNN\.graphAddNode\(\) failed"],
    rewrites={
        r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed: ?": "",
        r"\S{0,200}model_load_utils.h.*? (Opset \d+) is under .*? for domain (\S*) is till (opset \d+).*": (
            r"\1 is too new: ONNX Runtime takes \2 up to \3. "
            "Convert the model with onnx.version_converter, or export it again."
        ),
        # A C++ function's whole signature comes before what it has to say.
        r"/onnxruntime_src/\S+/(\w+\.\w+:\d+) [^(]{0,200}\(.{0,600}?\) (?=Unsupported model IR)": "",
    },
    hints={
        CONTEXT_FAULT: "At the lower stage, ONNX Runtime says this when it cannot write the compiled model "
        "(`ep.context_enable`). Without `--flow-option context_enable=1`, the plain model is checked, "
        "which is compiled at each start.",
    },
)
# QNN's name for an op, where it is not the ONNX name with or without "ElementWise" before it.
_ONNX_NAMES = {
    "Subtract": ("Sub",), "Multiply": ("Mul",), "Divide": ("Div",), "Power": ("Pow",), "Select": ("Where",),
    "Minimum": ("Min",), "Maximum": ("Max",), "SquareRoot": ("Sqrt",), "GreaterEqual": ("GreaterOrEqual",),
    "LessEqual": ("LessOrEqual",), "Conv2d": ("Conv",), "Conv3d": ("Conv",), "DepthWiseConv2d": ("Conv",),
    "TransposeConv2d": ("ConvTranspose",), "TransposeConv3d": ("ConvTranspose",), "StridedSlice": ("Slice",),
    "FullyConnected": ("Gemm", "MatMul"), "PoolMax2d": ("MaxPool",), "PoolAvg2d": ("AveragePool",),
    "PoolAvg3d": ("AveragePool",), "Argmax": ("ArgMax",), "Argmin": ("ArgMin",), "Prelu": ("PRelu",),
    "ReluMinMax": ("Clip",), "CumulativeSum": ("CumSum",), "ScatterNd": ("ScatterND",),
    "GatherNd": ("GatherND",), "LayerNorm": ("LayerNormalization",), "Batchnorm": ("BatchNormalization",),
    "InstanceNorm": ("InstanceNormalization",), "ResizeBilinear": ("Resize",),
    "ResizeNearestNeighbor": ("Resize",), "Reshape": ("Reshape", "Squeeze", "Unsqueeze", "Flatten"),
}  # fmt: skip


class RefusedNode(NamedTuple):
    """A node that the provider did not take, with the reason that it logged."""

    op: str
    node: str
    reason: str


def fallback_reasons(log: str, errors_in: Callable[[str], list[str]]) -> dict[str, str]:
    """Read from a log why ops stayed on the CPU, by op. An op's first refusal counts.

    ONNX Runtime logs a refusal by HTP as a warning, and any other reason only when it is verbose.
    """
    reasons = {}
    for kind, code in re.findall(
        r"backendValidateOpConfig\(\) failed .{0,400} type `(\w+)` with error code (\d+)", log
    ):
        name = kind.removeprefix("ElementWise")
        for op in _ONNX_NAMES.get(name, (name,)):
            reasons[op] = f"HTP refused it as {kind} (QNN error {code})"
    for op, _, reason in reversed(list(refusals(log, errors_in))):
        # Only the lowering knows who kept such an op on the CPU.
        if KEPT_BY_AFFINITY not in reason:
            reasons[op] = reason
    return reasons


def refusals(log: str, errors_in: Callable[[str], list[str]]) -> Iterator[RefusedNode]:
    """Yield each node that a verbose log shows to be refused. Nodes are refused in groups."""
    previous_end = 0
    for group in re.finditer(r"(Operator type: \w+ .*(?:\s+Operator type: .*)*)(?:\s+REASON ?: ?(.*))?", log):
        node_lines, logged_reason = group.groups()
        if logged_reason is None:
            continue
        validation_log = log[previous_end : group.start()]
        previous_end = group.end()
        reason = re.sub(r"(?<=QNN EP\.).*", "", logged_reason)
        # An error that HTP logged while it validated the group says more than the provider's reason does.
        if KEPT_BY_AFFINITY not in reason and (errors := errors_in(validation_log)):
            reason = errors[0]
        for line in node_lines.splitlines():
            op, _, rest = line.strip().removeprefix("Operator type: ").partition(" ")
            yield RefusedNode(op, rest.removeprefix("Node name: ").partition(" Node index")[0], reason)
