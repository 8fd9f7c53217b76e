"""One line that says why a pair failed, and a form of it that stays the same from pair to pair."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from suite.result import Result

_LINE_CHARS = 300
# A log is any text of up to 256 KB, so each pattern here must take linear time. It is anchored, or its
# repeats are bounded, or it sees only this much of one line.
_READ_CHARS = 4000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_STAGE = re.compile(r"^\[lowercheck\] stage (\w+)$", re.MULTILINE)
# An error line of ExecuTorch's QNN backend, of its runtime, of ONNX Runtime, of QNN through that,
# and of the simulator.
_NATIVE_ERROR = re.compile(
    r"^\[ERROR\] \[Qnn ExecuTorch\]:\s*(?P<qnn>.*)"
    r"|^(?:[EF] [\d:.]+ executorch:|\[)\w+\.(?:cpp|h):\d+\] (?P<runtime>.*)"
    r"|\[E:onnxruntime:[^\]\n]{0,300}\] (?P<ort>.*)"
    r"|\[[VIW]:onnxruntime:[^\]\n]{0,300}\] (?P<verbose> *<E>.*|\S+\.(?:cc|h|cpp):\d+:+ERROR:.*)"
    r"|^\[\d+\] (?P<simulator>\S+:\d+::ERROR:(?!Thread: ).*)",
    re.MULTILINE,
)
_DECORATION = re.compile(r"^(?:\s|<E>|QnnDsp|\S+\.(?:cc|h|cpp):\d+:+(?:ERROR:)?)+")
# Passing runs log these too.
_HARMLESS = re.compile(
    r"unexpected GraphHtpSettings option|cpuinfo|/sys/devices|Number of efficient cores|Resetting threadpool"
    r"|LIBNATIVE: No alternate|File mapped weights|EPContext encryption"
    # The runtime lists a missing kernel's arguments, a number a line.
    r"|^dtype: \d+ \| dim order|^(\d+,|\])$"
)
# All that an op's failed validation logs comes before this line, and the op then falls back.
_VALIDATION_END = re.compile(
    r"^.*(?:\[QnnPartitioner\] \S+ \||backendValidateOpConfig\(\) failed|Number of partitions supported).*$",
    re.MULTILINE,
)
# These exceptions name no cause.
_SAYS_NOTHING = re.compile(
    r"Failed to (generate Qnn context binary|compose Qnn graph|finalize QNN graph|execute method|load method"
    r"|initialize|create QNN|setup Qnn)|QNN graph execute error|error:? 0x|method->execute\(\) failed"
    r"|loading method|Failed to load (program|method)",
    re.IGNORECASE,
)
# And these native lines say no more: they name at most the node and the code.
_GENERIC = re.compile(
    r"QNN\.graphAddNode\(\) failed|[Gg]raph prepare failed|prepare failed \(err|Oops: Could not"
    r"|Fail(ed)? to (finalize|compile|add node)|could not create op|MEM_ALLOC|Lookup in \w+ tensor types"
)
# These are the best that the log has, and still fit many faults.
_VAGUE = re.compile(r"Execute Aborted|Op creation failure|validation failed(?!,)")
_CODE = re.compile(r"(?i)(?:error|err|code)[ :=]+(\d{4,5})\b")
_HINTS = {
    r"\b1002\b|QNN_COMMON_ERROR_MEM_ALLOC": "QNN error 1002: the HTP compiler could not finalize a graph "
    "whose ops it had accepted. ONNX Runtime calls it MEM_ALLOC, but it is rarely about memory.",
    r"\b3110\b": "QNN error 3110: HTP refused an op's configuration, usually its dtypes, rank or parameters.",
    r"\b6005\b": "QNN error 6005: HTP accepted an op, then refused its node in the graph.",
    r"was not decomposed or delegated": "ExecuTorch kept this op whole for HTP, then did not delegate it.",
    r"\b6007\b": "QNN error 6007: HTP could not add a node, often for its quantization parameters.",
    r"\b14001\b|socModel 0": "QNN error 14001: the device was not created. ExecuTorch and QAIRT probably do "
    "not match; run `lowercheck doctor`.",
    r"[Kk]ernel '[^']*' not found|Missing operator|Missing out variants": "An op stayed on the CPU, and "
    "ExecuTorch's portable runtime has no kernel for it. Rewrite the op, or build a runtime that has one.",
    r"SocModel doesn't support FP16": "This SoC has no fp16, and some op was left in float. Quantize it too.",
    r"killed by SIGKILL": "Something outside the run killed it, perhaps the kernel for lack of memory.",
}
_VARIABLE = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"(?:/[\w.+@~-]+){2,}/?", "PATH"),
        (r"\b0x[0-9a-fA-F]+\b", "N"),
        # Node and value names, as torch.fx, ExecuTorch and the ONNX exporter make them.
        (r"((?:[Nn]ode|[Tt]ensor|[Nn]ame)[:=]? ?)(?:([`'\"])[^`'\"]*\2|(?<=ode )\([^()\s]*\))", r"\1NODE"),
        # After "::" or "function", such a name is an ONNX translation's, and tells one fault from another.
        (r"(?<!::)(?<!function ')\b(?:node|aten|quantized_decomposed|dim_order_ops|[pbc]_model)_\w+", "NODE"),
        (r"\b(?:val|inputs?|outputs?|getitem|arg)_?\d\w*", "NODE"),
        (r"%\w+|\b\w+ExecutionProvider_\d\w*", "NODE"),
        # A set of types, in the order of its hashes.
        (r"\b[A-Z][A-Z0-9]+ \| [A-Z].*", "TYPES"),
        (r"\b[su]\d+\b", "N"),
        (r"(?<!\w)(?<!\w\.)-?\d+(?:\.\d+)?(?:e[-+]?\d+)?\b", "N"),
        (r"(?!(?<=\w)\(\))[\[({]\s*+(?:N\s*+(?:,\s*+)?)*+[\])}]", "[..]"),
        (r"\s+", " "),
    ]
]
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
_FRAME = re.compile(r"^frame #\d+: (?>(.*) \+ (0x[0-9a-f]+) \(0x[0-9a-f]+ in )(.*)\)", re.MULTILINE)
# Frames that deliver or raise a signal, and are the same in every crash.
_SIGNAL_FRAMES = re.compile(
    r"FatalSignalHandler|^lib(c|pthread|stdc\+\+|c\+\+\w*|gcc_s|unwind)[.-]|^ld-linux"
)


def normalise(message: str) -> str:
    """`message` without its paths, addresses, node names, shapes and counts. Error codes stay."""
    message = message[:_READ_CHARS]
    codes = _CODE.findall(message)
    for pattern, replacement in _VARIABLE:
        message = pattern.sub(replacement, message)
    return " ".join([message.strip(), *(f"#{code}" for code in dict.fromkeys(codes))])


def last_stage(log: str) -> str:
    """The log from the start of the last stage on, as plain text."""
    return _STAGE.split(_COLOUR.sub("", log))[-1]


def native_errors(log: str) -> list[str]:
    """The backend's error lines in the stage that failed, without the harmless ones."""
    return _errors_in(_VALIDATION_END.split(last_stage(log))[-1])


def explain_error(exceptions: Sequence[str], log: str) -> str:
    """`exceptions` is the chain, the outermost first."""
    exception = _one_line(exceptions[-1])
    errors = native_errors(log) if _SAYS_NOTHING.search(exception) else []
    if not errors:
        return exception
    code = _CODE.search(" ".join([*reversed(errors), exception]))
    cause = _one_line(next((line for line in errors if not _GENERIC.search(line)), errors[0]))
    return f"{cause} (QNN error {code[1]})" if code and code[1] not in cause else cause


def says_nothing(message: str) -> bool:
    """Whether different faults share this message."""
    return any(pattern.search(message) for pattern in (_SAYS_NOTHING, _GENERIC, _VAGUE))


def explain_crash(signal: str, native_stack: str | None, log: str) -> str:
    library, frames = _site(native_stack)
    named = next((frame for frame in frames if not frame.startswith("0x")), None)
    message = (
        f"killed by {signal}" + (f" in {library}" if library else "") + (f", under {named}" if named else "")
    )
    # An abort says why just before it dies.
    return with_last_words(message, log) if signal == "SIGABRT" else message


def with_last_words(message: str, log: str) -> str:
    before_stacks = re.split(r"SIG[A-Z]{2,8}\(\d+\), PID", last_stage(log))[0]
    lines = [line for line in before_stacks.splitlines() if line.strip() and not _HARMLESS.search(line)]
    if not lines or re.match(r"\[(INFO|WARNING)|.*\[[VIW]:onnxruntime", lines[-1]):
        return message
    return f"{message}: {_one_line(next(iter(_errors_in(lines[-1])), lines[-1]))}"


def crash_site(result: Result) -> tuple[str, list[str]]:
    """The library that faulted, and its frames from the top: a name each, or an offset where it has none."""
    return _site(result.native_stack)


def hint(text: str) -> str:
    return next((advice for pattern, advice in _HINTS.items() if re.search(pattern, text)), "")


def fallback_reasons(log: str, ops: Iterable[str]) -> dict[str, str]:
    """Why each of these ops stayed on the CPU, where the backend logged it."""
    wanted = list(ops)
    if not wanted:
        return {}
    text = _COLOUR.sub("", log)
    reasons = _partitioner_reasons(text) | _provider_reasons(text)
    return {op: _one_line(reasons[op]) for op in wanted if op in reasons}


def _partitioner_reasons(log: str) -> dict[str, str]:
    accepted: dict[str, str] = {}
    refused: dict[str, str] = {}
    start = 0
    for found in re.finditer(r"\[QnnPartitioner\] (\S+) \| (.*)", log):
        before, start = log[start : found.start()], found.end()
        op, said = found[1], found[2].strip()
        if said in ("True", "Forced Passed"):
            accepted[op] = "HTP accepts it, but the partitioner put it in no partition"
        elif said == "False":
            builder = re.findall(
                r"builders/\S{1,99} UserWarning: (?:\[QNN Delegate Op Builder\]: )?(.*)", before
            )
            refused.setdefault(op, [*builder, *_errors_in(before), "HTP refused it"][0])
        else:
            refused.setdefault(op, said.partition(", please report")[0])
    return accepted | refused


def _provider_reasons(log: str) -> dict[str, str]:
    """ONNX Runtime logs a refusal by HTP as a warning, and any other reason only when verbose."""
    reasons, start = {}, 0
    for kind, code in re.findall(
        r"backendValidateOpConfig\(\) failed .{0,400} type `(\w+)` with error code (\d+)", log
    ):
        name = kind.removeprefix("ElementWise")
        for op in _ONNX_NAMES.get(name, (name,)):
            reasons[op] = f"HTP refused it as {kind} (QNN error {code})"
    verbose: dict[str, str] = {}
    for found in re.finditer(r"Operator type: (\w+) .*(?:\s+Operator type: .*)*(?:\s+REASON ?: ?(.*))?", log):
        if found[2] is not None:
            before, start = log[start : found.start()], found.end()
            verbose.setdefault(found[1], [*_errors_in(before), found[2]][0])
    return reasons | verbose


def _errors_in(text: str) -> list[str]:
    lines = (
        _DECORATION.sub("", found[found.lastgroup or 0]).strip() for found in _NATIVE_ERROR.finditer(text)
    )
    # HTP calls a tensor that has no id yet by that number.
    return [line.replace("[4294967295]", "A tensor") for line in lines if line and not _HARMLESS.search(line)]


def _one_line(text: str) -> str:
    lines = [line.strip() for line in _COLOUR.sub("", text).splitlines() if line.strip()] or [""]
    # A line that ends in a colon only introduces the next.
    line = (" ".join(lines[:2]) if lines[0].endswith(":") else lines[0])[:_READ_CHARS]
    traced = text.partition("Dynamo failed to run FX node with fake tensors: ")[2].partition("\n")[0]
    if ": got " in traced:
        line = f"{line.partition(':')[0]}: {traced.rpartition(': got ')[2]}"[:_READ_CHARS]
    # A C++ assertion starts with its function's whole signature.
    line = re.sub(r"^(?:\S*/)?([^/\s]+:\d+): .*: (Assertion )", r"\1: \2", line)
    line = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from \S+ failed: ?", "", line)
    line = re.sub(r"<EdgeOpOverload: ([\w.]+)>: schema = .*?\) -> (?:\([^)]*\)|\S+)", r"\1", line)
    line = "".join(char if char.isprintable() else " " for char in line[: _LINE_CHARS + 1])
    return line if len(line) <= _LINE_CHARS else line[: _LINE_CHARS - 3] + "..."


def native_frames(native_stack: str | None) -> list[tuple[str, str, str]]:
    """Each frame's name, offset and library, from the faulting one outwards."""
    frames = [
        # An extension module is the same library under every Python.
        (name, offset, re.sub(r"\.cpython-[\w-]+", "", PurePosixPath(path).name))
        for name, offset, path in _FRAME.findall(native_stack or "")
    ]
    return [each for each in frames if not (_SIGNAL_FRAMES.search(each[0]) or _SIGNAL_FRAMES.search(each[2]))]


def _site(native_stack: str | None) -> tuple[str, list[str]]:
    frames = native_frames(native_stack)
    if not frames:
        return "", []
    library = frames[0][2]
    names = []
    for name, offset, home in frames:
        if home != library:
            break
        names.append(
            offset if name.startswith("<unknown") else re.split(r"[(<]", name)[0].split(" ")[-1] or offset
        )
    return library, names[:8]
