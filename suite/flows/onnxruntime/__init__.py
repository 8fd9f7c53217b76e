"""ONNX Runtime and its flows. This module, `source` and `logs` import no torch."""

import os
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any

from suite.flows import htp
from suite.flows.base import SWITCH, Job, activation_bits
from suite.flows.base import Flow as Flow
from suite.flows.base import Lowered as Lowered
from suite.flows.base import Runner as Runner
from suite.flows.framework import Framework, Owner, Speedup
from suite.flows.lowering import Setup as Setup
from suite.flows.lowering import Snippet as Snippet
from suite.flows.onnxruntime import logs, source

# The Linux wheel sends telemetry unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

_EXPORTER_IS_WRONG = {
    "invalid": "ONNX's own checker rejects the model that the exporter wrote.",
    "wrong alike": "The exported model gives the same wrong answer on ONNX Runtime's CPU provider and in "
    "ONNX's reference evaluator, so the translation is wrong.",
    "wrong": "The exported model is wrong in ONNX's reference evaluator too.",
    "raises": "The exported model does not run in ONNX's reference evaluator either.",
}


class OnnxRuntime(Framework):
    name, title, tag, control, bridge = (
        "onnxruntime",
        "ONNX Runtime",
        "[QNN EP]",
        "ort_cpu",
        "onnxruntime-qnn",
    )
    packages = ("torch", "onnx", "onnxscript", "onnxruntime", "onnxruntime-qnn")
    python_packages = ("onnxscript", "onnxruntime", "onnx_ir", "onnx")
    trackers: Mapping[str, str] = {name: "microsoft/onnxruntime", bridge: "onnxruntime/onnxruntime-qnn"}
    libraries: Mapping[str, str] = {
        "libonnxruntime_providers_qnn": bridge,
        "libonnxruntime": name,
        "onnxruntime_pybind": name,
    }
    fallback_reasons = staticmethod(logs.fallback_reasons)
    logs = logs.PATTERNS
    hides_causes = True
    arbiter = f"{__name__}.arbiter:verdicts"

    def version_advice(self, environment: Mapping[str, Any]) -> str | None:
        wheel, used = environment["qairt_in_wheel"], environment["qairt"] or "unknown"
        if wheel in (None, used):
            return None
        return f"onnxruntime-qnn needs QAIRT {wheel}, and QNN_SDK_ROOT has {used}. Unset or change it."

    def issue_form(self, tracker: str, environment: Mapping[str, Any]) -> Mapping[str, Any]:
        versions = environment["packages"]
        qnn = {"ONNX Runtime QNN Version": versions.get(self.bridge), "QAIRT Version": environment["qairt"]}
        return {
            "Platform": "Linux",
            "OS Version": environment["os"],
            "ONNX Runtime Installation": "Released Package",
            "ONNX Runtime Version or Commit ID": versions.get(self.name),
            "ONNX Runtime API": "Python",
            "Architecture": "X64",
            **(qnn if tracker.endswith("-qnn") else {"Execution Provider": "Default CPU"}),
        }

    def owner_of_export(self, arbiter_says: str, wrong_answer: bool) -> Owner:
        if arbiter_says in _EXPORTER_IS_WRONG:
            return Owner("pytorch", _EXPORTER_IS_WRONG[arbiter_says])
        if arbiter_says == "right" and wrong_answer:
            return Owner(
                self.name, "The model is right in ONNX's reference evaluator, and wrong on the CPU provider."
            )
        return Owner("unknown", "The CPU provider refuses the exported model, and ONNX's checker does not.")


class OnnxRuntimeFlow(htp.BuiltInFlow):
    snippets, saving = source.snippets, source.saving
    framework = OnnxRuntime()
    takes_onnx = True
    speedups = (
        Speedup("suite.flows.speedups:build_onnx_registry_once", {"torch": "2.15", "onnxscript": "0.7"}),
    )
    rehearsals = (f"{__name__}.lower:rehearse",)

    def __init__(self, name: str, precision: str) -> None:
        self.name, self.precision, self.control = name, precision, precision == "fp32"
        self.backend = name if self.control else "ort_qnn"
        self.packages = OnnxRuntime.packages[: -1 if self.control else None]
        self.modules = [f"{__name__}.lower"]
        if not self.control:
            self.takes_recipes = True
            self.error_model, self.uses_qairt, self.options = htp.ERROR_MODEL, True, source.PROVIDER_OPTIONS
        if activation_bits(precision):
            self.options = {**self.options, "per_channel": SWITCH}
            self.modules.append("onnxruntime.quantization.execution_providers.qnn")

    def fused_nodes(self, job: Job) -> Collection[str]:
        return import_module(self.modules[0]).fused_nodes(self, job)


FLOWS = [
    OnnxRuntimeFlow("ort_qnn", "fp16"),
    OnnxRuntimeFlow("ort_qnn_8a8w", "8a8w"),
    OnnxRuntimeFlow("ort_qnn_16a8w", "16a8w"),
    OnnxRuntimeFlow("ort_cpu", "fp32"),
]
