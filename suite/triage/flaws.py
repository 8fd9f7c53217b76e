"""The flaws that can be read off a QNN graph, and that put a failure in the bridge which built the graph.

No flaw names an op. A flaw explains nothing if a graph that is right has it too.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from suite.flows import htp
from suite.probes.outcome import ProbeResult
from suite.records.inspection import QnnOp
from suite.triage.evidence import RootEvidence
from suite.triage.qnn_graphs import changes_kind, dtype_of, is_quantized

# A small negative number, once it is stored in 32 unsigned bits and shown with six digits.
_WRAPPED_NUMBER = re.compile(r"(?<![\d.-])4\.2949\de\+09")
# These parameters are signed, whichever way a framework shows them.
_SIGNED_PARAMETERS = ("ranges",)


@dataclass(frozen=True)
class GraphFlaw:
    """One op that no bridge should give QNN."""

    op: QnnOp
    # What is wrong with the op, as Markdown in which `{builder}` stands for the code that built it.
    phrase: str

    def text(self, framework_title: str) -> str:
        builder = f"the builder in `{self.op.builder}`" if self.op.builder else framework_title
        return self.phrase.replace("{builder}", builder)


def flaw_of(evidence: RootEvidence) -> GraphFlaw | None:
    """Return the first flaw of the failing graph that no right graph has."""
    harmless = {
        flaw.phrase
        for run in right_runs(evidence)
        for op in (run.inspection.qnn if run.inspection else ())
        for flaw in _flaws_of(op, is_wrong_answer=True)
    }
    flaws = (
        flaw
        for op in evidence.inspection.qnn
        for flaw in _flaws_of(op, is_wrong_answer=evidence.is_wrong_answer)
    )
    return next((flaw for flaw in flaws if flaw.phrase not in harmless), None)


def right_runs(evidence: RootEvidence) -> list[ProbeResult]:
    """List the runs of the model, or of the nearest passing one, in which a QNN graph was right."""
    runs = [*([evidence.nearest_pass.run] if evidence.nearest_pass else ()), *evidence.comparisons.values()]
    return [run for run in runs if run.result.status.is_right and run.inspection and run.inspection.qnn]


def _flaws_of(op: QnnOp, *, is_wrong_answer: bool) -> Iterator[GraphFlaw]:
    qnn_op = f"QNN's `{op.type}`"
    for name, value in op.params.items():
        if _WRAPPED_NUMBER.search(value) and name not in _SIGNED_PARAMETERS:
            yield GraphFlaw(
                op, f"the negative number that {{builder}} puts in the unsigned `{name}` of {qnn_op}"
            )
        if value == "[]":
            yield GraphFlaw(op, f"the empty `{name}` that {{builder}} gives {qnn_op}")
    if is_wrong_answer and changes_kind(op) and is_quantized([op]):
        yield GraphFlaw(
            op, f"the quantized tensor on which {{builder}} uses {qnn_op}, though that applies no scale"
        )
    widens = bool(op.inputs) and (dtype_of(op.inputs[0]), dtype_of(op.outputs[0])) == ("int32", "int64")
    if widens and op.type not in htp.CONVERSIONS:
        yield GraphFlaw(op, f"the int64 output that {{builder}} declares for {qnn_op}, whose input is int32")
