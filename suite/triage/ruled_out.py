"""Says what the experiments on a reduced model have excluded, for a finding that has no root."""

from collections.abc import Iterable

from suite.probes.symptom import framework_of_result
from suite.records.result import Stage, Status
from suite.triage.comparisons import OTHER_PRECISIONS, FlowRole
from suite.triage.evidence import RootEvidence


def ruled_out(evidence: RootEvidence) -> list[str]:
    """Return a sentence of Markdown for each thing that is seen not to be the cause."""
    sentences = []
    control = evidence.comparisons.get(FlowRole.CONTROL)
    if control and control.result.status.is_right:
        sentences.append(f"The model and its export: {evidence.framework.title} is right without QNN.")
    if sound := [part.name for part in evidence.inspection.optional_parts.values() if part.kept_answer]:
        sentences.append(f"That any of {_spans(sound)} changes the answer: on the CPU, it stays the same.")
    if evidence.innocent_parts:
        names = _spans(part.name for part in evidence.innocent_parts)
        sentences.append(f"That any one of {names} is at fault: the model fails alike without it.")
    # One other value of an argument may fail where a second one passes.
    needed = evidence.nearest_pass.change.trigger if evidence.nearest_pass else ""
    changed = dict.fromkeys(change.trigger for change in evidence.failed_changes)
    if triggers := [trigger for trigger in changed if trigger not in ("", needed)]:
        sentences.append(
            f"That the fault needs {', or '.join(triggers)}: the model fails alike with that changed."
        )
    for role in (*OTHER_PRECISIONS, FlowRole.OTHER_FRAMEWORK):
        run = evidence.comparisons.get(role)
        if run and run.result.status is Status.PASS and evidence.result.stage is not Stage.EXPORT:
            where = f"{framework_of_result(run.result).title} in {run.result.precision}"
            sentences.append(f"That HTP cannot compute this model: it is right through {where}.")
    return sentences


def _spans(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
