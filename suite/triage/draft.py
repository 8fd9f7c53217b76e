"""Writes a finding's issue.md, in the fields of its owner's tracker."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

from suite.flows import FRAMEWORKS, flow_named, log_reader
from suite.flows.htp import qairt
from suite.probes.symptom import Trace, framework_of_result, trace_of, wrong_output
from suite.records.result import Problem, Result, Stage, Status
from suite.records.runs import Settings, rerun_command
from suite.report.excerpts import faulting_frames
from suite.report.findings import STATE
from suite.report.text import plural, span
from suite.triage.finding import Finding
from suite.triage.markup import fence, render
from suite.triage.titles import title

# GitHub refuses an issue of over 65,536 characters.
_SCRIPT_CHARS = 30_000
_EXCERPT_CHARS = 5000
_ROWS = 12
_TRACKERS = {
    "pytorch": "pytorch/pytorch",
    **{k: v for e in FRAMEWORKS.values() for k, v in e.trackers.items()},
}


def issue(finding: Finding, settings: Settings, environment: Mapping[str, Any]) -> str:
    result, original, reduced = finding.seen.result, finding.lead.failure, finding.reduced
    # QAIRT has no public tracker. Qualcomm's engineers read those of the frameworks' QNN parts.
    framework = framework_of_result(result)
    bridge = "pytorch" if result.stage is Stage.EXPORT else framework.bridge or framework.name
    trackers = {**_TRACKERS, **framework.trackers}
    tracker = trackers.get(finding.owner.name) or trackers.get(bridge, "")
    form = framework.issue_form(tracker, environment) if tracker in framework.trackers.values() else {}
    # A built-in case that is one function has no layers to point at.
    has_layers = original.private or any(step.module for step in finding.steps)
    has_layers &= finding.lead.culprit != STATE
    others = finding.evidence.others if finding.evidence else {}
    layers = finding.steps if has_layers and finding.nodes_before > finding.nodes_after else []
    return render(
        "issue.md.jinja",
        finding=finding,
        private=original.private and bool(finding.script and reduced and reduced.real_values),
        title=title(finding),
        tracker=tracker,
        rate=rate(finding).capitalize() + ".",
        verification=_verification(finding),
        reduced=_reduced(finding),
        headings={
            "describe": "🐛 Describe the bug" if not form else "Describe the issue",
            "reproduce": "To reproduce",
        },
        setting=_setting(result),
        expected=_expected(finding),
        observed=_observed(result),
        hint=log_reader(framework).hint(result.message),
        layers=layers[:_ROWS],
        layers_heading="The first layer that departs, given exact inputs:"
        if result.status is Status.MISMATCH and len(layers) == 1
        else "Where this is in the original model:",
        script=finding.script,
        script_fits=len(finding.script) <= _SCRIPT_CHARS,
        commands=_commands(finding, environment),
        side_files=reduced.side_files if reduced else (),
        excerpts=[(heading, _short(text)) for heading, text in _excerpts(finding) if text.strip()],
        flows=[
            _flow_row(each.result)
            for each in (finding.evidence.seen if finding.evidence else finding.seen, *others.values())
        ],
        graphs=list(_graphs(finding)),
        also=_also(finding),
        also_shown=_ROWS,
        rerun=rerun_command(original.result, settings),
        form=[(name, span(value)) for name, value in form.items()]
        or [("Versions", _versions(result, environment))],
    )


def rate(finding: Finding) -> str:
    if not finding.attempts:
        return "not confirmed"
    verb = "crashed" if finding.status is Status.CRASH else "failed"
    once = "" if finding.reproduced else ", so it was seen only in the run"
    return f"{verb} {finding.reproduced} of {finding.attempts} times, each in a process of its own{once}"


def _verification(finding: Finding) -> str:
    if finding.verified:
        return "Verified: it fails for this reason in a clean process."
    return f"**Not verified:** {span(finding.note, 400)}".replace("|", "\\|")


def _reduced(finding: Finding) -> str:
    reduction, case = finding.lead.reduction, span(finding.lead.failure.result.case).replace("|", "\\|")
    if not (reduction and finding.reduced):
        return f"No. This is the whole case {case}."
    text = f"{finding.nodes_after} of the {plural(finding.nodes_before, 'node')} of the case {case}"
    if finding.nodes_before == 1:
        text = f"The case {case} has one node"
    elif finding.nodes_before == finding.nodes_after:
        text = f"All {finding.nodes_before} nodes of the case {case}"
    text += ", with smaller shapes" * bool(reduction.cut.sizes)
    return text + (". The budget ended first, so less may do." if reduction.out_of_time else ".")


def _described(result: Result) -> str:
    name = framework_of_result(result).title or span(result.framework)
    if result.control:
        return f"{name}, without QNN"
    return f"{name}, QNN HTP, {span(result.precision)}" if flow_named(result.flow).uses_qairt else name


def _setting(result: Result) -> str:
    if result.stage in (Stage.BUILD, Stage.REFERENCE, Stage.EXPORT):
        return "This happens before any backend is involved."
    in_force = {**result.flow_options, **result.changed_options}
    options = "".join(f", {span(f'{key}={value}')}" for key, value in in_force.items())
    on_htp = not result.control and result.stage is not Stage.QUANTIZE and flow_named(result.flow).uses_qairt
    where = f", for {span(result.soc)} on the x86 simulator. It was not tried on a device" * on_htp
    return f"{_described(result)}{options}{where}."


def _expected(finding: Finding) -> str:
    result, reduction = finding.seen.result, finding.lead.reduction
    reference = "the CPU provider" if reduction and reduction.graph.onnx else "eager PyTorch"
    output = wrong_output(result)
    if finding.status is Status.CRASH:
        return "a result, a fallback to the CPU or an error, and never the death of the process."
    if result.status is not Status.MISMATCH or not output:
        fallback = " An op that HTP cannot take should stay on the CPU."
        on_htp = result.stage is Stage.LOWER and not result.control
        return f"the model runs, as it does in {reference}.{fallback * on_htp}"
    text = f"the output of {reference}"
    if output.problem is Problem.VALUES and output.required_db is not None:
        text += f", to an SQNR of {output.required_db:.1f} dB or more, which allows for the precision"
        if output.simulation_db is not None:
            text += f". The quantized model reaches {min(output.simulation_db, 99):.1f} dB on the CPU"
    return f"{text}."


def _observed(result: Result) -> str:
    if result.status is Status.MISMATCH:
        return f"a wrong answer, with no error: {span(result.message)}"
    return f"at the {result.stage} stage, {span(result.message)}"


def _commands(finding: Finding, environment: Mapping[str, Any]) -> str:
    result, versions = finding.seen.result, environment["packages"]
    names = [*framework_of_result(result).packages, *["torchvision"] * ("torchvision" in finding.script)]
    used = [name for name in names if name != qairt.WHEEL or qairt.WHEEL_MODULE in finding.script]
    pins = [f"{name}=={versions[name].partition('+')[0]}" for name in used if name in versions]
    return f"{shlex.join(['pip', 'install', *pins])}\npython repro.py"


def _excerpts(finding: Finding) -> Iterator[tuple[str, str]]:
    seen = finding.seen
    output = finding.ran.output if finding.ran and finding.verified else ""
    if finding.status is Status.MISMATCH:
        printed = "".join(output.rpartition("expected:\n")[1:]) * ("\nactual:\n" in output)
        shown = re.split(r"(?m)^(?:Traceback |\[(?:INFO|WARNING|ERROR)\])", printed)[0]
        yield "It prints:", shown + Trace.last_in(output).exception.partition("\n")[0]
        return
    level = ", at the verbose level" if finding.lead.explained else ""
    yield (
        f"The backend's errors{level}:",
        "\n".join(
            list(dict.fromkeys(log_reader(framework_of_result(seen.result)).native_errors(seen.log)))[:_ROWS]
        ),
    )
    if finding.status is Status.CRASH:
        yield "The native stack, from the faulting frame:", faulting_frames(seen.result.native_stack)
        current = re.search(r"(?m)^Current thread .*\n((?:  .*\n){1,4})", seen.result.python_stack or "")
        yield "The innermost Python frames:", current[1] if current else ""
        return
    trace = Trace.last_in(output) if output else trace_of(seen.result, seen.log)
    yield "The traceback:", re.sub(r"(?m)^ +[~^]+\n|/lowercheck-\w+(/tmp\w{8})+", "", trace.text)


def _short(text: str) -> str:
    lines = [line if len(line) <= 400 else line[:397] + "..." for line in text.splitlines()]
    if sum(map(len, lines)) + len(lines) <= _EXCERPT_CHARS:
        return "\n".join(lines)
    room = _EXCERPT_CHARS - sum(len(line) + 1 for line in lines[:3])
    kept = sum(size <= room for size in accumulate(len(line) + 1 for line in reversed(lines[3:])))
    return "\n".join([*lines[:3], "  [...]", *lines[len(lines) - kept :]])


def _graphs(finding: Finding) -> Iterator[tuple[str, str]]:
    """What QNN was given.

    The other framework's graph is of the model before it was polished, so ours is too.
    """
    evidence = finding.evidence
    other = evidence and evidence.others.get("other")
    theirs = other.inspection.qnn if other and other.inspection else []
    ours = evidence.inspection.qnn if evidence and theirs else finding.qnn
    polished = " for a model of the same ops" * (bool(theirs) and ours != finding.qnn)
    if ours and (finding.owner.name == "qairt" or not finding.root.whole):
        title = framework_of_result(finding.seen.result).title
        yield f"The graph that {title} gives QNN{polished}:", "\n".join(map(str, ours[:_ROWS]))
        if evidence and other and theirs:
            how = f" (to have it delegated: {evidence.respelled})" * bool(evidence.respelled)
            outcome = "which is right" if other.result.status.is_right else "which fails too"
            yield (
                f"{framework_of_result(other.result).title}'s{how}, {outcome}:",
                "\n".join(map(str, theirs[:_ROWS])),
            )


def _flow_row(result: Result) -> list[str]:
    details = [span(result.message, 140)] if result.message else []
    if not details and result.sqnr_db is not None:
        details.append("exact" if result.sqnr_db > 200 else f"SQNR {result.sqnr_db:.0f} dB")
    placed = result.stage not in (Stage.EXPORT, Stage.QUANTIZE) or not result.status.fails
    if result.fallback_ops and placed:
        details.append(f"on the CPU: {span(', '.join(result.fallback_ops), 140)}")
    if result.delegated_ops and placed and not result.control:
        details.append(f"on HTP: {span(', '.join(result.delegated_ops), 140)}")
    status = f"**{result.status}** at {result.stage}" if result.status.fails else str(result.status)
    return [span(result.flow), _described(result), status, "; ".join(details)]


def _also(finding: Finding) -> list[list[str]]:
    cases = defaultdict(list)
    for member in finding.members:
        if member is not finding.lead:
            cases[member.failure.result.case].append(member)
    rows = []
    for case, members in cases.items():
        flows = dict.fromkeys(member.failure.result.flow for member in members)
        first = members[0]
        rows.append([span(case), ", ".join(map(span, flows)), span(first.failure.result.message, 110)])
    return rows


def _versions(result: Result, environment: Mapping[str, Any]) -> str:
    on_qnn = not result.control and result.stage is not Stage.EXPORT
    names = [name for name in framework_of_result(result).packages if on_qnn or name != qairt.WHEEL]
    lines = [f"{name}: {version}" for name, version in environment["packages"].items() if name in names]
    lines += [f"QAIRT: {environment['qairt']} (from {environment['qairt_from']})"] * on_qnn
    lines += [
        f"Python: {environment['python']}",
        f"OS: {environment['os']}",
        f"CPU: {environment['cpu']}",
    ]
    return fence("\n".join(lines))
