"""ONNX Runtime and its flows. This module, `source` and `logs` import no torch."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from suite.flows import htp
from suite.flows.base import SWITCH, Job, Lowered, precision_of
from suite.flows.framework import Framework, Owner, Speedup
from suite.flows.lowering import Setup
from suite.flows.onnxruntime import graph_dump, logs, source
from suite.flows.onnxruntime import options as provider_options
from suite.flows.onnxruntime.logs import CONTEXT_FAULTS
from suite.records.inspection import Inspection, OptionalPart, PartKind, Root
from suite.records.precision import FP32
from suite.records.result import Result, Stage, Status

if TYPE_CHECKING:
    from suite.flows.runner import DeviceLink, Runner

# The arbiter's verdicts that put the fault in the exporter, each with the reason to give.
_EXPORTER_IS_WRONG = {
    "invalid": "ONNX's own checker rejects the model that the exporter wrote.",
    "wrong alike": "The exported model gives the same wrong answer on ONNX Runtime's CPU provider and in "
    "ONNX's reference evaluator, so the translation is wrong.",
    "wrong": "The exported model is wrong in ONNX's reference evaluator too.",
    "raises": "ONNX's reference evaluator has every op of the exported model, and refuses it too.",
    "invalid arguments": "The CPU provider says that the exported model gives an op invalid arguments, "
    "which ONNX's reference evaluator does not check.",
}


class OnnxRuntime(Framework):
    """ONNX Runtime with its QNN execution provider."""

    name = "onnxruntime"
    title = "ONNX Runtime"
    tag = "[QNN EP]"
    control = "ort_cpu"
    bridge = "onnxruntime-qnn"
    packages = ("torch", "onnx", "onnxscript", "onnxruntime", "onnxruntime-qnn")
    python_packages = ("onnxscript", "onnxruntime", "onnx_ir", "onnx")
    trackers: Mapping[str, str] = {
        name: "microsoft/onnxruntime",
        bridge: "onnxruntime/onnxruntime-qnn",
        "onnxscript": "microsoft/onnxscript",
    }
    libraries: Mapping[str, str] = {
        "libonnxruntime_providers_qnn": bridge,
        "libonnxruntime": name,
        "onnxruntime_pybind": name,
    }
    fallback_reasons = staticmethod(logs.fallback_reasons)
    logs = logs.PATTERNS
    hides_causes = True
    arbiter = f"{__name__}.arbiter:verdicts"
    parts: Mapping[str, str] = {
        r"onnxscript/function_libs/|torch/onnx/_internal/exporter/_torchlib/": "translation",
        r"onnxscript/(optimizer|rewriter)/": "optimizer",
        r"onnxruntime/quantization/": "quantizer",
    }
    roots: Mapping[str, str] = {
        r"Required parameter '(\w+)' is not provided\. Signature: pkg\.onnxscript\.torch_lib::(\w+)": (
            r"the translation `\2` in `onnxscript/function_libs`, whose `\1` has no default"
        ),
        "The count of graph inputs should be at least": (
            "the QNN provider's setup of a graph's inputs, which has more tensors than the graph has inputs"
        ),
        "Having zero graph inputs is not supported": (
            "the QNN provider's choice of partitions, which makes a QNN graph that has no input"
        ),
        r"OpType:\w+Pool with domain:com.ms.internal.nhwc": (
            "the QNN provider's builder for pools, which accepts the node before the change of layout "
            "and refuses it after"
        ),
        r"OpType:(\w+) with domain:com.ms.internal.nhwc": (
            r"the QNN provider's builder for `\1`, which accepts the node before the change of layout "
            "and refuses it after"
        ),
        r"tensor datatype (\w+) not supported": (
            r"the QNN provider's choice of nodes, which takes one with a \1 tensor that QNN cannot create"
        ),
        **CONTEXT_FAULTS,
    }
    missing_features: Mapping[str, str] = {
        r"No ONNX function found for <\w+\(op='([\w.]+)', overload='(\w+)'": r"a translation of `\1.\2`",
        r"AssertionError: (\w+) not implemented for other type": r"a translation of `\1` for more dtypes",
        r"Could not find an implementation for (\w+)\(": r"a CPU kernel of `\1` for more dtypes",
    }

    def inspection(self, files: Mapping[str, bytes]) -> Inspection:
        return Inspection(qnn=graph_dump.qnn_ops(files))

    def steps_to_leave_out(self, result: Result) -> Sequence[OptionalPart]:
        roots = [
            Root(text, self.name if text.startswith(self.title) else self.bridge, whole=True)
            for pattern, text in CONTEXT_FAULTS.items()
            if re.search(pattern, f"{result.cause}\n{result.message}")
        ]
        without_context = {"context_enable": "0"}
        return [
            OptionalPart("ep.context_enable", PartKind.STEP, root, options=without_context) for root in roots
        ]

    def remedies(self, result: Result) -> Sequence[Mapping[str, str]]:
        # No option of the provider can mend the export.
        if result.stage is Stage.EXPORT:
            return []
        quantized = result.number_format.is_quantized
        remedies = [{"offload_graph_io_quantization": "0"}] if quantized else []
        if result.status is not Status.MISMATCH:
            remedies.append({"htp_graph_finalization_optimization_mode": "1"})
        elif quantized:
            remedies.append({"per_channel": "1"})
        else:
            remedies.append({"enable_htp_fp16_clamp_overflow": "1"})
        return remedies

    def option_refusal(self, key: str, options: Mapping[str, str]) -> str:
        return provider_options.refusal(key, options)

    def version_advice(self, environment: Mapping[str, Any]) -> str | None:
        wheel, used = environment["qairt_in_wheel"], environment["qairt"] or "unknown"
        if wheel in (None, used):
            return None
        return f"onnxruntime-qnn needs QAIRT {wheel}, and QNN_SDK_ROOT has {used}. Unset or change it."

    def issue_form(self, tracker: str, environment: Mapping[str, Any]) -> Mapping[str, Any]:
        if "onnxruntime" not in tracker:
            return {}
        versions = environment["packages"]
        provider = {"Execution Provider": "Default CPU"}
        if tracker.endswith("-qnn"):
            provider = {
                "ONNX Runtime QNN Version": versions.get(self.bridge),
                "QAIRT Version": environment["qairt"],
            }
        return {
            "Platform": "Linux",
            "OS Version": environment["os"],
            "ONNX Runtime Installation": "Released Package",
            "ONNX Runtime Version or Commit ID": versions.get(self.name),
            "ONNX Runtime API": "Python",
            "Architecture": "X64",
            **provider,
        }

    def owner_of_export(self, arbiter_says: str, wrong_answer: bool) -> Owner:  # noqa: FBT001
        if arbiter_says in _EXPORTER_IS_WRONG:
            return Owner("pytorch", _EXPORTER_IS_WRONG[arbiter_says])
        fails = "is wrong on" if wrong_answer else "is refused by"
        if arbiter_says == "right":
            return Owner(
                self.name, f"The model is right in ONNX's reference evaluator, and {fails} the CPU provider."
            )
        return Owner(
            "unknown",
            f"The exported model {fails} the CPU provider, and ONNX's reference evaluator cannot run it.",
        )


class OnnxRuntimeFlow(htp.BuiltInFlow):
    """Lowers a model through ONNX: for HTP, or in fp32 for the CPU provider as a control."""

    snippets = source.snippets
    saving = source.saving
    framework = OnnxRuntime()
    takes_onnx = True
    runs_on_devices = True
    speedups = (
        Speedup("suite.flows.speedups:build_onnx_registry_once", {"torch": "2.15", "onnxscript": "0.7"}),
    )
    rehearsals = (f"{__name__}.lower:rehearse",)

    def __init__(self, name: str, precision: str) -> None:
        self.name = name
        self.precision = precision
        self.control = precision_of(self) == FP32
        self.modules = [f"{__name__}.lower", f"{__name__}.runner"]
        if self.control:
            self.backend = name
            self.packages = tuple(
                package for package in OnnxRuntime.packages if package != OnnxRuntime.bridge
            )
        else:
            self._use_htp()
        if precision_of(self).is_quantized:
            self.options = {**self.options, "per_channel": SWITCH}
            self.modules.append("onnxruntime.quantization.execution_providers.qnn")

    def _use_htp(self) -> None:
        self.backend = "ort_qnn"
        self.packages = OnnxRuntime.packages
        self.takes_recipes = True
        self.uses_qairt = True
        self.error_model = htp.ERROR_MODEL
        self.bfloat16_option = "htp_bf16_enable"
        documented = provider_options.OPTIONS.items()
        self.options = {**{key: option.values for key, option in documented}, "context_enable": SWITCH}
        self.model_options = [key for key, option in documented if option.for_the_model]

    def adopt(self, job: Job, file: Path, outputs: int | None) -> Lowered:
        lowered = super().adopt(job, file, outputs)
        provider_options.check(job, came_compiled=True)
        return lowered

    def load_on_device(self, job: Job, lowered: Lowered, device: "DeviceLink") -> "Runner":
        return self._module("device_runner").load(self, job, lowered, device)

    def options_for_estimate(self, options: Mapping[str, str], soc: str) -> Mapping[str, str]:
        return provider_options.for_estimate(options, soc)

    def fused_nodes(self, job: Job) -> Collection[str]:
        return self._module("lower").fused_nodes(self, job)

    def per_channel_layers(self, job: Job) -> Collection[str]:
        return ("conv", "linear") if source.is_per_channel(Setup.of(job)) else ()


FLOWS = [
    OnnxRuntimeFlow("ort_qnn", "fp16"),
    OnnxRuntimeFlow("ort_qnn_8a8w", "8a8w"),
    OnnxRuntimeFlow("ort_qnn_16a8w", "16a8w"),
    OnnxRuntimeFlow("ort_cpu", "fp32"),
]
