"""Turns a finding into the record that findings.json holds."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from suite.graph.nodes import ReducedModel, Step
from suite.pair.known import symptom_of
from suite.probes.symptom import framework_of_result
from suite.records import triggers
from suite.records.findings import (
    BUG,
    MISSING_FEATURE,
    FindingRecord,
    PairCulprit,
    ReducedNode,
    VerifiedScript,
)
from suite.records.older_findings import mark_of
from suite.records.triggers import Trigger
from suite.report.text import clean
from suite.triage.common import is_common
from suite.triage.finding import Finding
from suite.triage.identity import fault_of, scrubbed
from suite.triage.ruled_out import ruled_out
from suite.triage.script_fault import fault_of_run
from suite.triage.stored_scripts import script_digest
from suite.triage.titles import title

_Value = TypeVar("_Value")

# A trigger with more ops than this is unlikely to recur in another model.
_MOST_TRIGGER_OPS = 4
# A layer that models write out by hand may have a few more, as an RMS normalization has five.
_MOST_RECOGNISED_OPS = 5
_MOST_STORED_NODES = 20
# A node in ONNX's text form, without its name. A `Constant` is left out, since it holds values.
_ONNX_NODE = re.compile(r"^ +(?:\[.*?\] )?([\w\", ./]+ = (?!Constant )[A-Z].*\))$", re.MULTILINE)
# A fact with one of these values chooses no algorithm.
_PLAIN_VALUES = ("None", "False", "a number", "int64")


def record_of(finding: Finding) -> FindingRecord:
    """Return a finding as findings.json holds it, without this machine's paths."""
    symptoms = sorted(_distinct(scrubbed(symptom_of(result)) for result in finding.results), key=mark_of)
    shown_steps = finding.steps[:_MOST_STORED_NODES]
    needs_root = not (finding.root or finding.missing_feature)
    return FindingRecord(
        signature=clean(finding.signature),
        title=title(finding),
        status=finding.status,
        cause=clean(finding.shown_run.result.message),
        owner=finding.owner.name,
        owner_reason=finding.owner.reason,
        tracker=finding.tracker,
        kind=MISSING_FEATURE if finding.missing_feature else BUG,
        missing=finding.missing_feature,
        root=finding.root_text,
        evidence=finding.root.evidence if finding.root else "",
        reviewed_cause=finding.reviewed_cause,
        ruled_out=ruled_out(finding.evidence) if finding.evidence and needs_root else (),
        nearest_pass=_nearest_pass(finding),
        was_varied=finding.evidence is not None,
        real_models=finding.real_models,
        model=_listing(finding.reduced or finding.lead.reduced, shown_steps),
        shared_cause=clean(finding.attribution.shared_cause or finding.attribution.likeness),
        merged=finding.merged,
        workaround=finding.workaround.text,
        fix=finding.workaround.fix,
        versions=finding.versions,
        ids=finding.ids,
        flows=finding.flows,
        precisions=sorted({result.precision for result in finding.results}),
        dir=finding.folder if finding.drafted else "",
        reproduced=finding.reproduced,
        attempts=finding.attempts,
        nodes_before=finding.nodes_before,
        nodes_after=finding.nodes_after,
        layers=[ReducedNode(step.op, step.module, clean(step.line)) for step in shown_steps],
        verified=finding.verified,
        note=clean(finding.note),
        is_bug=finding.is_bug,
        known_as=finding.known_as,
        culprits=_culprits(finding),
        recognised_by=_recognised_by(finding),
        marks=[clean(mark_of(symptom)) for symptom in symptoms],
        faults=_distinct(scrubbed(fault_of(member)) for member in finding.members),
        script=_verified_script(finding),
        symptoms=symptoms,
        needs_state=finding.lead.needs_state,
    )


def _nearest_pass(finding: Finding) -> str:
    """Word the nearest pass, and say so if it was not seen on the very model that the draft shows."""
    if not finding.nearest_pass:
        return ""
    is_of_another_model = finding.reduced is not None and not finding.is_nearest_pass_confirmed
    caveat = " That was seen before the model was made smaller." if is_of_another_model else ""
    return finding.nearest_pass.sentence + caveat


def _listing(model: ReducedModel | None, steps: Sequence[Step]) -> str:
    """List a reduced model's tensors and statements. Only a constant that is an argument has its values."""
    if model is None:
        return ""
    tensors = [
        f"# {name}: {dtype}{list(shape)}, {'an input' if position < model.inputs else 'a constant'}"
        for position, (name, dtype, shape) in enumerate(model.tensors)
    ]
    tensors += [f"# {role} = {source}" for step in steps for role, source in step.constant_inputs.items()]
    parts = []
    for lines in (tensors, _statements(model)):
        left_out = len(lines) - _MOST_STORED_NODES
        parts += lines if left_out <= 0 else [*lines[:_MOST_STORED_NODES], f"# ... and {left_out} more"]
    return clean("\n".join(parts))


def _statements(model: ReducedModel) -> list[str]:
    """Return the body of a model's `forward`, or its ONNX nodes, with their attributes if those are known."""
    nodes = _ONNX_NODE.findall(model.source) if "import onnx" in model.imports else []
    return nodes or list(model.lines)


def _culprits(finding: Finding) -> list[PairCulprit]:
    """List the finding's pairs that were reduced to a few ops, each with those ops."""
    return [
        PairCulprit(
            id=member.failure.result.id,
            flow=member.failure.flow,
            status=member.failure.symptom.status,
            trigger=member.trigger,
        )
        for member in finding.members
        if _is_short(member.trigger, _MOST_TRIGGER_OPS)
    ]


def _recognised_by(finding: Finding) -> list[Trigger]:
    """List the triggers by which a user's model is suspected of this fault."""
    exact = [trigger for member in finding.members for trigger in (member.trigger, member.onnx_trigger)]
    return _distinct(_loosened(trigger) for trigger in exact if _is_short(trigger, _MOST_RECOGNISED_OPS))


def _is_short(trigger: Trigger, most_ops: int) -> bool:
    return 0 < len(triggers.ops_in(trigger)) <= most_ops


def _loosened(trigger: Trigger) -> Trigger:
    """Drop a trigger's incidental facts, so that it fits other uses of the same ops.

    Most models hold a common op, so such an op keeps all of its facts unless a mode sets it apart.
    A rank above 4 is kept too, since HTP has faults at such ranks that the same ops do not have below.
    """
    uses = []
    for op, facts in triggers.uses_in(trigger):
        needs_every_fact = is_common(op) and not _has_mode(facts)
        telling = [*triggers.high_ranks(facts), *triggers.essential(facts)]
        uses.append((op, list(facts) if needs_every_fact else telling))
    return triggers.trigger_from(uses)


def _has_mode(facts: Sequence[str]) -> bool:
    """Tell whether one fact sets a use of an op apart, as a padding mode or an unbatched input does."""
    essential = [triggers.name_and_value(fact) for fact in triggers.essential(facts)]
    return any(name != "dtype" and value not in _PLAIN_VALUES for name, value in essential)


def _verified_script(finding: Finding) -> VerifiedScript | None:
    """Record how the finding's script failed, so that a recheck can tell that failure from another."""
    if not finding.verifying_run:
        return None
    framework = framework_of_result(finding.shown_run.result)
    fault = fault_of_run(finding.verifying_run, framework, corrupts_heap=finding.lead.corrupts_heap)
    return VerifiedScript(script_digest(finding.script), fault) if fault else None


def _distinct(values: Iterable[_Value]) -> list[_Value]:
    """Drop repeats and keep the order. The values need not be hashable."""
    kept: list[_Value] = []
    for value in values:
        if value not in kept:
            kept.append(value)
    return kept
