"""ExecuTorch and its flows. This module, `source` and `logs` import no torch; the others run in the child."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from suite.flows import htp
from suite.flows.base import SWITCH, Job, precision_of
from suite.flows.executorch import logs, source
from suite.flows.framework import Framework, Speedup
from suite.flows.htp import qairt
from suite.flows.lowering import Setup
from suite.flows.versions import series_of
from suite.records.codec import decode
from suite.records.inspection import INSPECTION_FILE, Inspection, OptionalPart, PartKind, Root
from suite.records.precision import FP32
from suite.records.recipe import SEQUENTIAL_MSE
from suite.records.result import Result


class _QairtRelease(NamedTuple):
    """The major.minor of a QAIRT, and the version of the wheel that holds it."""

    series: str
    wheel: str


# The QAIRT that each release of ExecuTorch works with. Others fail at device creation.
_QAIRT = {"1.6": _QairtRelease("2.51", "2.7.0"), "1.5": _QairtRelease("2.49", "2.5.0")}
# 1.6 pins its torch. 1.5 does not, and fails to import beside a later one.
_TORCH = {"1.5": {"torch": "2.14.1", "torchvision": "0.29.1"}}
_SWITCHES = dict.fromkeys(["convert_linear_to_conv2d", "skip_mutable_buffer", "use_dlbc", "use_fp16"], SWITCH)
_NOT_DELEGATED = r"(?:with op|HTP refused) aten\.[\w.]+(?: was not decomposed|, which has no other)"
KEEPING_WHOLE = OptionalPart(
    "ops_to_not_decompose",
    PartKind.STEP,
    Root(
        "`QnnPartitioner.ops_to_not_decompose` in "
        "`executorch/backends/qualcomm/partition/qnn_partitioner.py`, "
        "which keeps an op whole without asking whether HTP takes it",
        "executorch",
        whole=True,
    ),
)


class ExecuTorch(Framework):
    """ExecuTorch with its Qualcomm backend."""

    name = "executorch"
    title = "ExecuTorch"
    tag = "[QNN]"
    control = "portable"
    packages = ("executorch", "torch", "torchao", "onnxruntime-qnn")
    python_packages = ("executorch", "torchao")
    trackers: Mapping[str, str] = {"executorch": "pytorch/executorch", "torchao": "pytorch/ao"}
    libraries = dict.fromkeys(["PyQnn", "_portable_lib", "libqnn_executorch", "libexecutorch"], "executorch")
    fallback_reasons = staticmethod(logs.fallback_reasons)
    logs = logs.PATTERNS
    parts: Mapping[str, str] = {
        r"qualcomm/builders/op_": "builder",
        r"qualcomm/quantizer/(annotators/|rules|qconfig|observers/)": "annotator",
        r"qualcomm/partition/": "partitioner",
    }
    roots: Mapping[str, str] = {
        _NOT_DELEGATED: KEEPING_WHOLE.root.text,
        r"Missing out variants: \{'([\w:.]+)'": r"`\1`, which is left on the CPU and has no out variant",
        r"QNN graph I/O does not match|context binary binds \d+ tensors": (
            "the naming of a partition's inputs and outputs, in "
            "`executorch/backends/qualcomm/builders/node_visitor.py`"
        ),
    }
    missing_features: Mapping[str, str] = {r"kernel '([\w:.]+)' not found": r"a portable kernel `\1`"}
    state_root = (
        "the QNN delegate's runtime, which allocates a mutated buffer and never writes its first value"
    )

    def inspection(self, files: Mapping[str, bytes]) -> Inspection:
        return decode(Inspection, json.loads(files.get(INSPECTION_FILE, b"{}")))

    def steps_to_leave_out(self, result: Result) -> Sequence[OptionalPart]:
        return [KEEPING_WHOLE] if re.search(_NOT_DELEGATED, f"{result.cause}\n{result.message}") else []

    def remedies(self, result: Result) -> Sequence[Mapping[str, str]]:
        ops = " ".join(result.graph_ops)
        # The name of an in-place op ends in an underscore, as in aten.add_.Tensor.
        mutates = "_." in ops
        remedies = []
        if result.unwritten_memory or mutates:
            remedies.append({"skip_mutable_buffer": "1"})
        if ".linear." in ops:
            remedies.append({"convert_linear_to_conv2d": "1"})
        if result.number_format.is_quantized and ".conv" in ops:
            remedies.append({"per_channel_conv": "0"})
        return remedies

    def companions(self, package: str, version: str) -> Mapping[str, str]:
        release = series_of(version)
        if package != self.name or release not in _QAIRT:
            return {}
        return {qairt.WHEEL: _QAIRT[release].wheel, **_TORCH.get(release, {})}

    def refused_op(self, message: str) -> str:
        match = re.search(r" with op (\S+) was not decomposed or delegated", message)
        return match[1] if match else ""

    def version_advice(self, environment: Mapping[str, Any]) -> str | None:
        release = series_of(environment["packages"].get("executorch", ""))
        needed, in_use = _QAIRT.get(release), environment["qairt"] or "unknown"
        if needed is None or in_use.startswith(f"{needed.series}."):
            return None
        return (
            f"ExecuTorch and QAIRT do not match: ExecuTorch {release} needs QAIRT {needed.series}, "
            f"and this is {in_use}. "
            f"Install onnxruntime-qnn=={needed.wheel} and unset QNN_SDK_ROOT, or point it at that QAIRT."
        )


class ExecuTorchFlow(htp.BuiltInFlow):
    """Lowers a model to a .pte file: for HTP, or in fp32 for the CPU as a control."""

    snippets = source.snippets
    saving = source.saving
    framework = ExecuTorch()
    keeps_state = True
    packages = ("torch", "torchao", "executorch")

    def __init__(self, name: str, precision: str = "fp32", **more_options: str) -> None:
        self.name = name
        self.precision = precision
        self.control = precision_of(self) == FP32
        self.modules = [f"{__name__}.lower", f"{__name__}.compiled", *source.modules(self)]
        if self.control:
            self.backend = name
            self.rehearsals = [f"{__name__}.lower:rehearse_cpu"]
        else:
            self._use_htp(more_options)
        if precision_of(self).is_quantized:
            self._use_quantizer()

    def _use_htp(self, more_options: Mapping[str, str]) -> None:
        self.backend = "qualcomm"
        self.takes_recipes = True
        self.uses_qairt = True
        self.error_model = htp.ERROR_MODEL
        self.options = {**_SWITCHES, "skip_ops": r"[\w.]+(,[\w.]+)*", **more_options}
        self.model_options = ("skip_ops", "block_size")
        self.rehearsals = [f"{__name__}.lower:rehearse_qnn"]
        self.speedups = [Speedup(f"{__name__}.internals:parse_once", {"executorch": "1.6"})]

    def per_channel_layers(self, job: Job) -> Collection[str]:
        return source.per_channel_layers(Setup.of(job))

    def _use_quantizer(self) -> None:
        self.weight_methods = (SEQUENTIAL_MSE,)
        self.options = {**self.options, "per_channel_conv": SWITCH, "per_channel_linear": SWITCH}
        self.rehearsals = [f"{__name__}.lower:rehearse_quantizer", *self.rehearsals]
        self.speedups = [
            *self.speedups,
            Speedup(f"{__name__}.internals:look_for_qat_only_where_it_can_be", {"torchao": "0.18"}),
        ]


FLOWS = [
    ExecuTorchFlow("qnn", "fp16"),
    *(ExecuTorchFlow(f"qnn_{precision}", precision) for precision in ("8a8w", "16a8w", "16a16w", "16a4w")),
    ExecuTorchFlow("qnn_16a4w_block", "16a4w_block", block_size=r"[1-9]\d*"),
    ExecuTorchFlow("portable"),
    ExecuTorchFlow("xnnpack"),
]
# This job runs in a child, since an SDK's Python package loads QNN.
SDK_FACTS = f"{__name__}.internals:send_sdk_facts"
