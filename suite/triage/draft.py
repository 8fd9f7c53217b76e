"""Writes a finding's issue.md, in the fields of its owner's tracker."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from suite.flows import flow_named, log_reader
from suite.flows.htp import qairt
from suite.flows.upstream import threads_on
from suite.graph.nodes import Step
from suite.probes.outcome import ProbeResult
from suite.probes.symptom import Trace, framework_of_result, same_wrong_answer, trace_of, wrong_output
from suite.records.findings import FindingRecord
from suite.records.inspection import QnnOp
from suite.records.result import Problem, Result, Stage, Status
from suite.records.runs import Settings, rerun_command
from suite.report.excerpts import faulting_frames
from suite.report.text import plural, span
from suite.triage.evidence import needs_arbiter
from suite.triage.finding import Finding
from suite.triage.markup import cell, fence, render
from suite.triage.record import record_of
from suite.triage.titles import BEFORE_BACKEND

# GitHub refuses an issue of over 65,536 characters.
SCRIPT_CHARS = 30_000
_EXCERPT_CHARS = 5000
_LINE_CHARS = 400
_MOST_ROWS = 12
_MOST_QNN_OPS = 24
# A long excerpt keeps this many of its first lines, and then as many of its last lines as fit.
_FIRST_LINES = 3
# An answer with an SQNR above this level is called exact.
_EXACT_ABOVE_DB = 200

# The rows that `head` writes, which come before those on the versions, the tracker and the rate.
_HEAD_ROWS = re.compile(r"^\| Owner \|.*\n(?:\| (?!Versions|File at|Rate).*\n)*", re.MULTILINE)

# A block of quoted text, after the line that introduces it.
_Quotation = tuple[str, str]


def issue(finding: Finding, settings: Settings, environment: Mapping[str, Any]) -> str:
    """Return the Markdown of a finding's draft. `settings` are those of the run that was triaged."""
    result, original, reduced = finding.shown_run.result, finding.lead.failure, finding.reduced
    framework, tracker = framework_of_result(result), finding.tracker
    form = framework.issue_form(tracker, environment) if tracker in framework.trackers.values() else {}
    form_fields = [(name, span(value)) for name, value in form.items()]
    layers, record = _layers(finding), record_of(finding)
    return render(
        "issue.md.jinja",
        finding=finding,
        holds_private_values=original.private and bool(finding.script and reduced and reduced.real_values),
        title=record.title,
        head=head(record),
        about_the_model=about_the_model(record, finding.attribution.suspect),
        tracker=tracker,
        has_form=bool(form),
        rate=_rate(finding),
        verification=_verification(finding),
        reduction=_reduction(finding),
        setting=_setting(result),
        expected=_expected(finding),
        observed=_observed(finding.shown_run),
        hint=log_reader(framework).hint(result.message),
        layers=layers[:_MOST_ROWS],
        is_first_wrong_layer=result.status is Status.MISMATCH and len(layers) == 1,
        script_fits=len(finding.script) <= SCRIPT_CHARS,
        commands=install_and_run(framework.packages, finding.script, environment),
        side_files=reduced.side_files if reduced else (),
        excerpts=[(heading, _short(text)) for heading, text in _excerpts(finding) if text.strip()],
        graphs=list(_graphs(finding)),
        flows=_flow_rows(finding),
        other_failures=_other_failures(finding),
        most_rows=_MOST_ROWS,
        # The reader has the built-in cases, and no file of the user's or the fuzzer's.
        rerun=""
        if original.result.from_own_file
        else rerun_command(original.result, settings.without_device()),
        form_fields=form_fields or [("Versions", _versions(result, environment))],
    )


def head(record: FindingRecord) -> str:
    """Return the rows of a draft's table that give the finding's owner, root and remedies."""
    threads = threads_on(form.dir for form in record.forms)
    return render("head.md.jinja", record=record, remedy=_remedy(record), upstream=threads)


def with_head(draft: str, record: FindingRecord) -> str:
    """Return a draft with the rows of `head` written anew."""
    return _HEAD_ROWS.sub(lambda _: head(record), draft, count=1)


def about_the_model(record: FindingRecord, suspect: str) -> str:
    """Return the part of a draft with the reduced model, what was ruled out, and the merged findings."""
    return render("model.md.jinja", record=record, suspect=suspect)


def _remedy(record: FindingRecord) -> tuple[str, ...]:
    """Return the cells of the row that says how to avoid the fault, for a reader who has no lowercheck.

    Only a change to the model is called a workaround.
    """
    match record.fix:
        case {"kind": "rewrite"}:
            return "Workaround", record.workaround
        case {"kind": "option", "key": key, "value": value}:
            return "Avoided by", f"The setting {span(f'{key}={value}')}."
        case {"kind": "precision", "precision": precision}:
            return "Avoided by", f"Running these ops in {span(precision)}."
        case {"kind": "cpu"}:
            return "Avoided by", "Keeping these ops on the CPU."
    return ()


def _layers(finding: Finding) -> list[Step]:
    """Return the reduced model's nodes, if their places in the original model are worth showing."""
    # A user's own model, which `private` marks, always has lines of theirs to point at. A built-in case
    # that is one function has none.
    has_layers = finding.lead.failure.private or any(step.module for step in finding.steps)
    is_part_of_model = finding.nodes_after < finding.nodes_before
    # With `needs_state`, a mutated buffer is at fault, and these nodes are not.
    return finding.steps if has_layers and is_part_of_model and not finding.lead.needs_state else []


def _rate(finding: Finding) -> str:
    """Say how often the failure recurred."""
    if not finding.attempts:
        return "Not confirmed."
    verb = "Crashed" if finding.status is Status.CRASH else "Failed"
    text = f"{verb} {finding.reproduced} of {finding.attempts} times, each in a process of its own"
    return f"{text}." if finding.reproduced else f"{text}, so it was seen only in the run."


def _verification(finding: Finding) -> str:
    """Say whether the script shows the fault, as a table's cell."""
    if finding.verified:
        return "Verified: it fails for this reason in a clean process."
    return cell(f"**Not verified:** {span(finding.note, 400)}")


def _reduction(finding: Finding) -> str:
    """Say how much of the original case the draft's model holds, as a table's cell."""
    reduction, case = finding.lead.reduction, cell(span(finding.lead.failure.result.case))
    if not (reduction and finding.reduced):
        return f"No. This is the whole case {case}."
    if finding.nodes_before == 1:
        text = f"The case {case} has one node"
    elif finding.nodes_before == finding.nodes_after:
        text = f"All {finding.nodes_before} nodes of the case {case}"
    else:
        text = f"{finding.nodes_after} of the {plural(finding.nodes_before, 'node')} of the case {case}"
    if reduction.cut.sizes:
        text += ", with smaller shapes"
    return f"{text}. The budget ended first, so less may do." if reduction.out_of_time else f"{text}."


def _described_flow(result: Result) -> str:
    """Describe a result's flow to a reader who does not know the flows' names."""
    name = framework_of_result(result).title or span(result.framework)
    if result.control:
        return f"{name}, without QNN"
    return f"{name}, QNN HTP, {span(result.precision)}" if flow_named(result.flow).uses_qairt else name


def _setting(result: Result) -> str:
    """Say in which flow, with which options and for which SoC the failure happens."""
    if result.stage in BEFORE_BACKEND:
        return "This happens before any backend is involved."
    options = {**result.flow_options, **result.changed_options}
    phrases = [_described_flow(result), *(span(f"{key}={value}") for key, value in options.items())]
    if not result.control and result.stage is not Stage.QUANTIZE and flow_named(result.flow).uses_qairt:
        phrases.append(f"for {span(result.soc)} on the x86 simulator. It was not tried on a device")
    return ", ".join(phrases) + "."


def _expected(finding: Finding) -> str:
    """Say what should have happened."""
    result, reduction = finding.shown_run.result, finding.lead.reduction
    reference = "the CPU provider" if reduction and reduction.graph.onnx else "eager PyTorch"
    output = wrong_output(result)
    if finding.status is Status.CRASH:
        return "a result, a fallback to the CPU or an error, and never the death of the process."
    if result.status is not Status.MISMATCH or not output:
        text = f"the model runs, as it does in {reference}."
        if result.stage is Stage.LOWER and not result.control:
            text += " An op that HTP cannot take should stay on the CPU."
        return text
    text = f"the output of {reference}"
    if output.problem is Problem.VALUES and output.required_db is not None:
        text += f", to an SQNR of {output.required_db:.1f} dB or more, which allows for the precision"
        if output.simulation_db is not None:
            text += f". The quantized model reaches {min(output.simulation_db, 99):.1f} dB on the CPU"
    return f"{text}."


def _observed(run: ProbeResult) -> str:
    """Say what happened instead."""
    result = run.result
    if result.status is Status.MISMATCH:
        return f"a wrong answer, with no error: {span(result.message)}"
    if needs_arbiter(run):
        return f"the export succeeds, and the runtime then refuses the model: {span(result.message)}"
    return f"at the {result.stage} stage, {span(result.message)}"


def install_and_run(framework_packages: Sequence[str], script: str, environment: Mapping[str, Any]) -> str:
    """Return the shell commands that install what a script needs, and run it."""
    packages = list(framework_packages)
    if "torchvision" in script:
        packages.append("torchvision")
    if qairt.WHEEL_MODULE not in script:
        packages = [name for name in packages if name != qairt.WHEEL]
    versions = environment["packages"]
    # PyPI does not know a local version such as "+cpu".
    pins = [f"{name}=={versions[name].partition('+')[0]}" for name in packages if name in versions]
    return f"{shlex.join(['pip', 'install', *pins])}\npython repro.py"


def _excerpts(finding: Finding) -> Iterator[_Quotation]:
    """Yield the parts of the script's output, the logs and the stacks that show the fault."""
    run = finding.shown_run
    script_output = finding.verifying_run.output if finding.verifying_run else ""
    if finding.status is Status.MISMATCH:
        assertion = Trace.last_in(script_output).exception.partition("\n")[0]
        yield "It prints:", _printed_tensors(script_output) + assertion
        return

    errors = list(dict.fromkeys(log_reader(framework_of_result(run.result)).native_errors(run.log)))
    level = ", at the verbose level" if finding.lead.verbose_run else ""
    yield f"The backend's errors{level}:", "\n".join(errors[:_MOST_ROWS])
    if finding.status is Status.CRASH:
        yield "The native stack, from the faulting frame:", faulting_frames(run.result.native_stack)
        thread = re.search(r"(?m)^Current thread .*\n((?:  .*\n){1,4})", run.result.python_stack or "")
        yield "The innermost Python frames:", thread[1] if thread else ""
        return

    trace = Trace.last_in(script_output) if script_output else trace_of(run.result, run.log)
    # Python's lines of carets and the names of temporary folders would only distract the reader.
    yield "The traceback:", re.sub(r"(?m)^ +[~^]+\n|/lowercheck-\w+(/tmp\w{8})+", "", trace.text)


def _printed_tensors(script_output: str) -> str:
    """Return what a script printed from its expected tensor on, up to the traceback or a line of log."""
    if "\nactual:\n" not in script_output:
        return ""
    _, label, tensors = script_output.rpartition("expected:\n")
    return re.split(r"(?m)^(?:Traceback |\[(?:INFO|WARNING|ERROR)\])", label + tensors)[0]


def _short(text: str) -> str:
    """Cut long lines short, and drop the middle of a text that is too long for an excerpt."""
    lines = [
        line if len(line) <= _LINE_CHARS else line[: _LINE_CHARS - 3] + "..." for line in text.splitlines()
    ]
    if sum(len(line) + 1 for line in lines) <= _EXCERPT_CHARS:
        return "\n".join(lines)
    first_lines = lines[:_FIRST_LINES]
    room = _EXCERPT_CHARS - sum(len(line) + 1 for line in first_lines)
    last_lines: list[str] = []
    for line in reversed(lines[_FIRST_LINES:]):
        room -= len(line) + 1
        if room < 0:
            break
        last_lines.insert(0, line)
    return "\n".join([*first_lines, "  [...]", *last_lines])


def _graphs(finding: Finding) -> Iterator[_Quotation]:
    """Yield the graph that QNN was given for the draft's model, and the other framework's graph."""
    if not finding.qnn_graph:
        return
    our_title = framework_of_result(finding.shown_run.result).title
    yield f"The graph that {our_title} gives QNN:", _listing(finding.qnn_graph)

    evidence, other_run, which_model = finding.evidence, finding.other_framework_run, ""
    if evidence and not (other_run and other_run.inspection and other_run.inspection.qnn):
        other_run, change = evidence.other_framework_run, evidence.change_for_delegation
        which_model = " for a model of the same ops" + (
            f" (to have it delegated: {change})" if change else ""
        )
    if other_run and other_run.inspection and other_run.inspection.qnn:
        outcome = _outcome_beside(other_run.result, finding.shown_run.result)
        heading = f"{framework_of_result(other_run.result).title}'s{which_model}, {outcome}:"
        yield heading, _listing(other_run.inspection.qnn)


def _outcome_beside(theirs: Result, ours: Result) -> str:
    """Say how the other framework fares, without claiming that its failure is this one."""
    if theirs.status.is_right:
        return "which is right"
    is_alike = (
        same_wrong_answer(ours, theirs) if ours.status is Status.MISMATCH else ours.cause == theirs.cause
    )
    return (
        "which fails alike"
        if theirs.status is ours.status and is_alike
        else f"whose status is {span(theirs.status)}"
    )


def _listing(graph: Sequence[QnnOp]) -> str:
    lines = [str(op) for op in graph[:_MOST_QNN_OPS]]
    if len(graph) > _MOST_QNN_OPS:
        lines.append(f"... and {len(graph) - _MOST_QNN_OPS} more")
    return "\n".join(lines)


def _flow_rows(finding: Finding) -> list[list[str]]:
    """Return a table's row for the failing flow, and for each flow that it was compared with."""
    evidence = finding.evidence
    runs = [evidence.failing_run, *evidence.comparisons.values()] if evidence else [finding.shown_run]
    return [_flow_row(run.result) for run in runs]


def _flow_row(result: Result) -> list[str]:
    """Return a flow's name, its description, its status, and the details of its result."""
    details = []
    if result.message:
        details.append(span(result.message, 140))
    elif result.sqnr_db is not None:
        details.append("exact" if result.sqnr_db > _EXACT_ABOVE_DB else f"SQNR {result.sqnr_db:.0f} dB")
    failed_before_partitioning = result.status.fails and result.stage in (Stage.EXPORT, Stage.QUANTIZE)
    if not failed_before_partitioning:
        if result.fallback_ops:
            details.append(f"on the CPU: {span(', '.join(result.fallback_ops), 140)}")
        if result.delegated_ops and not result.control:
            details.append(f"on HTP: {span(', '.join(result.delegated_ops), 140)}")
    status = f"**{result.status}** at {result.stage}" if result.status.fails else str(result.status)
    return [span(result.flow), _described_flow(result), status, "; ".join(details)]


def _other_failures(finding: Finding) -> list[list[str]]:
    """Return a table's row for each case among the failures that the draft does not show."""
    results_of_case = defaultdict(list)
    for member in finding.members:
        if member is not finding.lead:
            results_of_case[member.failure.result.case].append(member.failure.result)
    rows = []
    for case, results in results_of_case.items():
        flows = dict.fromkeys(span(result.flow) for result in results)
        rows.append([span(case), ", ".join(flows), span(results[0].message, 110)])
    return rows


def _versions(result: Result, environment: Mapping[str, Any]) -> str:
    """List the versions that matter to a failure, for a tracker that has no form."""
    uses_qnn = not result.control and result.stage is not Stage.EXPORT
    packages = [name for name in framework_of_result(result).packages if uses_qnn or name != qairt.WHEEL]
    return fence(version_lines(packages, environment, uses_qnn=uses_qnn))


def version_lines(packages: Sequence[str], environment: Mapping[str, Any], *, uses_qnn: bool) -> str:
    """List the versions of these packages and of the machine, one on each line."""
    lines = [f"{name}: {version}" for name, version in environment["packages"].items() if name in packages]
    if uses_qnn:
        lines.append(f"QAIRT: {environment['qairt']} (from {environment['qairt_from']})")
    lines += [f"Python: {environment['python']}", f"OS: {environment['os']}", f"CPU: {environment['cpu']}"]
    return "\n".join(lines)
