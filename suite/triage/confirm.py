"""Gets a finding ready for its draft: a workaround, a tidy model, a verified script and a failure rate."""

import signal
from contextlib import suppress
from itertools import count

from suite.graph.nodes import Cut, ReducedModel
from suite.probes.outcome import OutOfTime
from suite.probes.prober import Prober
from suite.probes.reduce import Reduction
from suite.probes.scripts import ScriptRun
from suite.probes.symptom import Trace
from suite.records.result import Stage, Status
from suite.triage import nearest, script
from suite.triage.finding import Finding
from suite.triage.locate import Locator, read_verbose_log
from suite.triage.titles import title
from suite.triage.workaround import find_workaround

# Two runs that agree settle an error or a mismatch. A crash may come and go, so it gets the most runs.
_FEWEST_RUNS = 2
_MOST_RUNS = 5
_REASON_CHARS = 200


def confirm(prober: Prober, locator: Locator, finding: Finding) -> None:
    """Fill in all that the draft of an investigated finding needs."""
    assert finding.evidence
    reduction, cut = finding.lead.reduction, None
    if reduction and reduction.proven:
        finding.workaround = find_workaround(prober, reduction, finding.evidence, locator.comparison_seconds)
        _polish_and_verify(prober, finding, reduction)
        _repeat_on_the_drafts_model(prober, finding, reduction, locator.comparison_seconds)
        cut = reduction.cut
    _count_reproductions(prober, finding, cut)
    finding.drafted = True


def _polish_and_verify(prober: Prober, finding: Finding, reduction: Reduction) -> None:
    """Verify a script of the polished model, or else of the model as the search left it."""
    unpolished_cut, unpolished_run = reduction.cut, reduction.failing_run
    # Smaller tensors would overrun other memory, or none, so a model that corrupts the heap is not polished.
    if not reduction.corrupts_heap:
        reduction.polish(prober)
    _write_and_verify(prober, finding, reduction)
    if finding.script and not finding.verified and reduction.cut != unpolished_cut:
        reduction.cut, reduction.failing_run = unpolished_cut, unpolished_run
        _write_and_verify(prober, finding, reduction)


def _repeat_on_the_drafts_model(
    prober: Prober, finding: Finding, reduction: Reduction, seconds: float
) -> None:
    """Repeat the experiments that a draft shows beside its model, since polishing has changed that model."""
    assert finding.evidence
    if finding.nearest_pass:
        shown = finding.nearest_pass.change
        finding.is_nearest_pass_confirmed = any(
            nearest.passes_with(prober, reduction, change, seconds)
            for change in nearest.changes(prober, reduction)
            if (change.replacement, change.trait) == (shown.replacement, shown.trait)
        )
    other_run = finding.evidence.other_framework_run
    if other_run and other_run.inspection and other_run.inspection.qnn:
        with suppress(OutOfTime):
            flow = other_run.result.flow
            run = prober.probe(reduction.failure, reduction.cut, flow=flow, inspect=True, within=seconds)
            finding.other_framework_run = run


def _write_and_verify(prober: Prober, finding: Finding, reduction: Reduction) -> None:
    """Write and run the script of the reduction's current cut. The finding's note says what went wrong."""
    read_verbose_log(prober, finding.lead)
    model = prober.reduced(reduction.failure, reduction.cut)
    assert model
    finding.reduced, finding.note = model, ""
    if not script.can_write(reduction.failing_run.result):
        finding.note = f"triage knows no script for the flow {reduction.failing_run.result.flow}"
    elif model.custom_op:
        finding.note = f"it needs the custom op {model.custom_op}, which only the case defines"
    else:
        finding.script = script.write(
            reduction.failing_run,
            model,
            onnx=reduction.graph.onnx,
            summary=title(finding).replace("`", "") + ".",
            corrupts_heap=reduction.corrupts_heap,
        )
        _verify(prober, finding, reduction, model)


def _verify(prober: Prober, finding: Finding, reduction: Reduction, model: ReducedModel) -> None:
    """Run the finding's script until it shows the fault. Only an intermittent fault gets several runs."""
    is_intermittent = reduction.tries > 1 or finding.status is Status.CRASH
    needs_new_heap = is_intermittent or reduction.failing_run.result.unwritten_memory
    input_names = [name for name, _, _ in model.tensors[: model.inputs]]
    most_attempts = _MOST_RUNS - 1 if is_intermittent else 1
    for attempt in range(most_attempts):
        script_run = prober.run_script(
            reduction.failure, reduction.cut, model, finding.script, attempt, new_heap=needs_new_heap
        )
        if script.shows_the_fault(
            script_run, reduction.failing_run, corrupts_heap=reduction.corrupts_heap, inputs=input_names
        ):
            finding.verifying_run = script_run
            finding.reproduced, finding.attempts = 1, attempt + 1
            return
        if script_run.code != 0:
            break
    finding.note = _how_it_ended(script_run)


def _count_reproductions(prober: Prober, finding: Finding, cut: Cut | None) -> None:
    """Run the failing model in new processes, and add their outcomes to those of the script."""
    lead = finding.lead
    reaches_qnn = bool(finding.evidence and finding.evidence.inspection.qnn)
    for attempt in count():
        is_first = attempt == 0
        # A new interpreter rules out lowercheck's speed-ups, unless a verified script has done that already.
        is_fresh = is_first and not finding.verified
        run = prober.probe(
            lead.failure, cut, fresh=is_fresh, attempt=attempt, inspect=is_first and reaches_qnn
        )
        if run.inspection and run.result.stage is not Stage.EXPORT:
            finding.qnn_graph = run.inspection.qnn
        finding.attempts += 1
        # Only a corrupt heap kills the process in another place each time.
        died_anywhere = lead.corrupts_heap and run.symptom.status is Status.CRASH
        if died_anywhere or run.symptom.same_way(lead.failure.symptom):
            finding.reproduced += 1
        if finding.attempts >= _runs_needed(finding):
            return


def _runs_needed(finding: Finding) -> int:
    """Return how many runs settle the failure rate, given the outcomes so far."""
    is_steady = finding.status is not Status.CRASH and finding.reproduced == finding.attempts
    return _FEWEST_RUNS if is_steady else _MOST_RUNS


def _how_it_ended(script_run: ScriptRun) -> str:
    """Say how a script ended that did not show its fault."""
    if script_run.code is None:
        return "the script passed its time or memory limit"
    if script_run.code == 0:
        return "the script exits 0"
    if script_run.code < 0:
        return f"the script died in another way ({signal.strsignal(-script_run.code)})"
    last_line = script_run.output.strip().rpartition("\n")[2]
    reason = Trace.last_in(script_run.output).exception or last_line
    return f"the script failed in another way ({reason[:_REASON_CHARS]})"
