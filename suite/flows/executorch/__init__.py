"""ExecuTorch and its flows. This module, `source` and `logs` import no torch; the others run in the child."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from suite.flows import htp
from suite.flows.base import SWITCH, activation_bits
from suite.flows.base import Flow as Flow
from suite.flows.base import Job as Job
from suite.flows.base import Lowered as Lowered
from suite.flows.base import Runner as Runner
from suite.flows.executorch import logs, source
from suite.flows.framework import Framework, Speedup
from suite.flows.htp import qairt
from suite.flows.lowering import Setup as Setup
from suite.flows.lowering import Snippet as Snippet
from suite.records.codec import decode
from suite.records.inspection import INSPECTION_FILE, Inspection
from suite.records.result import Result

# The QAIRT that each release was seen to work with, and its wheel. Others fail at device creation.
_QAIRT = {"1.6": ("2.51", "2.7.0"), "1.5": ("2.49", "2.5.0")}
# 1.6 pins its torch. 1.5 does not, and fails to import beside a later one.
_TORCH = {"1.5": {"torch": "2.14.1", "torchvision": "0.29.1"}}
_OPTIONS = dict.fromkeys(["convert_linear_to_conv2d", "skip_mutable_buffer", "use_dlbc", "use_fp16"], SWITCH)


class ExecuTorch(Framework):
    name, title, tag, control = "executorch", "ExecuTorch", "[QNN]", "portable"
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
        r"(?:with op|HTP refused) (aten\.[\w.]+)(?: was not decomposed|, which has no other)": (
            r"the partitioner, which keeps `\1` whole in `executorch/backends/qualcomm/partition/utils.py` "
            "and does not delegate it"
        ),
        r"kernel '([\w:.]+)' not found": r"the portable runtime, which has no kernel `\1`",
        r"Missing out variants: \{'([\w:.]+)'": r"`\1`, which is left on the CPU and has no out variant",
        r"QNN graph I/O does not match|context binary binds \d+ tensors": (
            "the naming of a partition's inputs and outputs, in "
            "`executorch/backends/qualcomm/builders/node_visitor.py`"
        ),
    }
    state_root = (
        "the QNN delegate's runtime, which allocates a mutated buffer and never writes its first value"
    )

    def inspection(self, files: Mapping[str, bytes]) -> Inspection:
        return decode(Inspection, json.loads(files.get(INSPECTION_FILE, b"{}")))

    def remedies(self, result: Result) -> Sequence[Mapping[str, str]]:
        ops, quantized = " ".join(result.graph_ops), not result.precision.startswith("fp")
        worth = {
            ("skip_mutable_buffer", "1"): result.unwritten_memory or "_." in ops,
            ("convert_linear_to_conv2d", "1"): ".linear." in ops,
            ("per_channel_conv", "0"): quantized and ".conv" in ops,
        }
        return [dict([option]) for option, holds in worth.items() if holds]

    def companions(self, package: str, version: str) -> Mapping[str, str]:
        release = ".".join(version.split(".")[:2])
        if package != self.name or release not in _QAIRT:
            return {}
        return {qairt.WHEEL: _QAIRT[release][1], **_TORCH.get(release, {})}

    def refused_op(self, message: str) -> str:
        found = re.search(r" with op (\S+) was not decomposed or delegated", message)
        return found[1] if found else ""

    def version_advice(self, environment: Mapping[str, Any]) -> str | None:
        release = ".".join(environment["packages"].get("executorch", "").split(".")[:2])
        qairt = environment["qairt"] or "unknown"
        if release not in _QAIRT or qairt.startswith(_QAIRT[release][0] + "."):
            return None
        wanted, wheel = _QAIRT[release]
        return (
            f"ExecuTorch and QAIRT do not match: ExecuTorch {release} needs QAIRT {wanted}, "
            f"and this is {qairt}. "
            f"Install onnxruntime-qnn=={wheel} and unset QNN_SDK_ROOT, or point it at that QAIRT."
        )


class ExecuTorchFlow(htp.BuiltInFlow):
    snippets, saving = source.snippets, source.saving
    framework = ExecuTorch()
    keeps_state = True
    packages = ("torch", "torchao", "executorch")

    def __init__(self, name: str, precision: str = "fp32", **options: str) -> None:
        self.name, self.precision, self.control = name, precision, precision == "fp32"
        self.backend = name if self.control else "qualcomm"
        self.modules = [f"{__name__}.lower", *source.modules(self)]
        self.rehearsals = [f"{__name__}.lower:rehearse_{'cpu' if self.control else 'qnn'}"]
        if not self.control:
            self.takes_recipes = True
            self.error_model, self.uses_qairt = htp.ERROR_MODEL, True
            self.options = {**_OPTIONS, "skip_ops": r"[\w.]+(,[\w.]+)*", **options}
            self.model_options = ("skip_ops", "block_size")
            self.speedups = [Speedup(f"{__name__}.internals:parse_once", {"executorch": "1.6"})]
        if activation_bits(precision):
            self.options = {**self.options, "per_channel_conv": SWITCH, "per_channel_linear": SWITCH}
            self.rehearsals.insert(0, f"{__name__}.lower:rehearse_quantizer")
            unfolded = Speedup(f"{__name__}.internals:look_for_qat_only_where_it_can_be", {"torchao": "0.18"})
            self.speedups = [*self.speedups, unfolded]


FLOWS = [
    ExecuTorchFlow("qnn", "fp16"),
    *(ExecuTorchFlow(f"qnn_{precision}", precision) for precision in ("8a8w", "16a8w", "16a16w", "16a4w")),
    ExecuTorchFlow("qnn_16a4w_block", "16a4w_block", block_size=r"[1-9]\d*"),
    ExecuTorchFlow("portable"),
    ExecuTorchFlow("xnnpack"),
]
# Runs in a child, since an SDK's Python package loads QNN.
SDK_FACTS = f"{__name__}.internals:send_sdk_facts"
