"""Writes a finding of slowness as a draft, and as its entry in findings.json."""

from collections.abc import Mapping
from typing import Any

from suite.baseline.cycles import cycles_of
from suite.baseline.gaps import SpeedGap
from suite.flows.framework import Owner
from suite.probes.symptom import Trace, framework_of_result
from suite.records.findings import SLOW, FindingRecord, ReducedNode, VerifiedScript
from suite.records.result import Result
from suite.report import speed
from suite.report.text import clean, plural, span
from suite.triage import draft
from suite.triage.markup import render
from suite.triage.owners import QAIRT
from suite.triage.slow.findings import SlowFinding, SlowOps
from suite.triage.slow.search import converted_values
from suite.triage.stored_scripts import script_digest

_MOST_MODELS = 12
# These QNN ops stand at the edges of any quantized cut, and so do not tell two lowerings apart.
_EDGE_OPS = ("Quantize", "Dequantize")


def title(finding: SlowFinding) -> str:
    """Return the finding's title, as Markdown."""
    gap = _shown_gap(finding)
    if finding.ops:
        subject = " + ".join(span(op) for op in dict.fromkeys(step.op for step in finding.ops.steps))
    else:
        subject = f"The model {span(gap.slow.case)}"
    slow_framework, fast_framework = framework_of_result(gap.slow), framework_of_result(gap.fast)
    cost = f"{slow_framework.tag} {subject} takes {gap.ratio:.1f} times".strip()
    if gap.is_between_frameworks:
        return f"{cost} the HTP cycles that it takes through {fast_framework.title}, in {gap.slow.precision}"
    return f"{cost} the HTP cycles in {gap.slow.precision} that it takes in fp16"


def _shown_gap(finding: SlowFinding) -> SpeedGap:
    return finding.ops.slow_cut.gap if finding.ops else finding.gaps[0]


def owner(finding: SlowFinding) -> Owner:
    """Say whose the gap is, by whether the two flows gave QNN the same ops."""
    gap = _shown_gap(finding)
    framework = framework_of_result(gap.slow)
    if gap.is_between_frameworks:
        reason = "The same compiler makes a faster program from the other framework's QNN graph."
        return Owner(framework.bridge or framework.name, reason)
    _, converted_inside = converted_values(gap.slow)
    if not converted_inside and _inner_ops(gap.slow).keys() <= _inner_ops(gap.fast).keys():
        return Owner(QAIRT, "The framework adds no kind of op for 8 bits, and HTP's program is still slower.")
    return Owner(
        framework.bridge or framework.name, "The QNN graph in 8 bits has ops that the one in fp16 lacks."
    )


def _inner_ops(result: Result) -> dict[str, int]:
    qnn_ops = result.cost.qnn_ops if result.cost else {}
    return {op: count for op, count in qnn_ops.items() if op not in _EDGE_OPS}


def files_of(finding: SlowFinding, environment: Mapping[str, Any]) -> dict[str, bytes]:
    """Return the files of a finding's folder by name: its draft, its script, and what the script reads."""
    assert finding.ops
    texts = {"issue.md": _issue(finding, finding.ops, environment), "repro.py": finding.script}
    return {name: text.encode(errors="replace") for name, text in texts.items()} | finding.side_files


def _issue(finding: SlowFinding, ops: SlowOps, environment: Mapping[str, Any]) -> str:
    gap, whole_model = ops.slow_cut.gap, finding.gaps[0].slow
    frameworks = [framework_of_result(gap.slow), framework_of_result(gap.fast)]
    packages = list(dict.fromkeys(name for framework in frameworks for name in framework.packages))
    if gap.is_between_frameworks:
        expected = f"about the cycles that the same ops take through {frameworks[1].title}."
    else:
        expected = "no more cycles than the same ops take in fp16."
    verification = "Verified: it shows the gap in a clean process."
    if not finding.verified:
        verification = f"**Not verified:** {span(finding.note)}"
    all_nodes = plural(len(ops.graph.nodes), "node")
    printed = Trace.last_in(finding.script_run.output).exception if finding.script_run else ""
    return render(
        "slow_issue.md.jinja",
        holds_private_values=ops.origin.private and ops.model.real_values,
        title=title(finding),
        owner=owner(finding),
        tracker=frameworks[0].trackers.get(frameworks[0].bridge or frameworks[0].name, ""),
        verification=verification,
        reduction=f"{len(ops.slow_cut.cut.nodes)} of the {all_nodes} of {span(whole_model.case)}.",
        expected=expected,
        gap=gap,
        source_lines=[
            *(f"{name}: {dtype}{list(shape)}" for name, dtype, shape in ops.model.tensors),
            *ops.model.lines,
        ],
        lowerings=[_lowering_row("slow", gap.slow), _lowering_row("fast", gap.fast)],
        layers=[step for step in ops.steps if step.module or step.line],
        models=[_model_row(whole_gap) for whole_gap in finding.gaps[:_MOST_MODELS]],
        commands=draft.install_and_run(packages, finding.script, environment),
        script=finding.script,
        script_fits=len(finding.script) <= draft.SCRIPT_CHARS,
        side_files=list(finding.side_files),
        printed=printed,
        versions=draft.version_lines(packages, environment, uses_qnn=True),
    )


def _lowering_row(name: str, result: Result) -> list[str]:
    assert result.cost
    counted_ops = [f"{span(op)} x{count}" for op, count in result.cost.qnn_ops.items()]
    return [
        f"{name}: {framework_of_result(result).title}, {result.precision}",
        f"{cycles_of(result):,}",
        speed.size_text(result.cost.traffic_bytes),
        ", ".join(map(span, result.cost.qnn_order) if result.cost.qnn_order else counted_ops),
    ]


def _model_row(gap: SpeedGap) -> list[str]:
    slow, fast = gap.slow, gap.fast
    return [span(slow.case), span(slow.flow), f"{cycles_of(slow):,}", span(fast.flow), f"{cycles_of(fast):,}"]


def record_of(finding: SlowFinding) -> FindingRecord:
    """Return a finding as findings.json holds it."""
    ops, gap, responsible = finding.ops, finding.gaps[0], owner(finding)
    fault = finding.script_fault
    return FindingRecord(
        signature=clean(finding.signature),
        title=title(finding),
        status=SLOW,
        cause=f"{gap.slow.id} is estimated at {cycles_of(gap.slow):,} cycles, "
        f"and {gap.fast.id} at {cycles_of(gap.fast):,}",
        owner=responsible.name,
        owner_reason=responsible.reason,
        ids=finding.ids,
        flows=sorted({whole_gap.slow.flow for whole_gap in finding.gaps}),
        precisions=[gap.slow.precision],
        dir=finding.folder if finding.script else "",
        nodes_before=len(ops.graph.nodes) if ops else None,
        nodes_after=len(ops.slow_cut.cut.nodes) if ops else None,
        layers=[ReducedNode(step.op, step.module, clean(step.line)) for step in (ops.steps if ops else ())],
        verified=finding.verified,
        note=clean(finding.note),
        known_as=finding.known_as,
        # No pair failed, so nothing here may count against an op's support or steer the fuzzer.
        culprits=[],
        script=VerifiedScript(script_digest(finding.script), fault) if fault else None,
    )
