"""Turns what a pair's child sent, and how it ended, into a result. Runs in the worker."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, assert_never

from suite.core.fingerprints import fingerprint
from suite.flows import flow_named, log_reader
from suite.flows.base import framework_of
from suite.flows.causes import LogReader
from suite.flows.htp import decode_dtypes
from suite.isolation import watch
from suite.pair.spec import ESTIMATE_MARK, PairRequest, device_for, options_for
from suite.pair.speed_bars import with_speed_bars
from suite.records.codec import decode
from suite.records.cost import Cost
from suite.records.generation import GraphNotes, in_graph
from suite.records.identity import ExportedIdentity
from suite.records.result import Attempt, Circumstance, Result, Stage, Status

_NO_REASON_LOGGED = "the framework did not delegate it, and logs no reason"
_JUDGE_WAS_STOPPED = (
    "The model ran, and its accuracy was measured. The time ran out while lowercheck was deciding whether "
    "the precision explains that error. Raise --timeout, or give fewer inputs."
)


@dataclass(frozen=True, kw_only=True)
class ChildNotes:
    """The fields of a child's report from which the worker decides what the result is."""

    # The child's own verdict. A child that died early has sent none.
    status: Status | None = None
    message: str = ""
    # Whether the child found bad input that must stop the whole run. `message` says what is wrong with it.
    refused: bool = False
    # The exception that ended the pair, and then its causes, each as one text.
    exceptions: Sequence[str] = ()
    # The log of a verbose second try, which a flow gives where its error names no cause.
    cause: str = ""
    # The model's dynamic sizes, in words.
    dynamic_sizes: str = ""
    # Whether the outputs that were judged are a device's.
    from_device: bool = False
    # The time of one call, if real hardware ran the model.
    measured_ms: float | None = None
    # For each lowered node: the exported node that it was made from, and its partition.
    placement: Sequence[tuple[str, int | None]] = ()
    # For a model that generates: the notes on each graph, by its name.
    graph_notes: Mapping[str, GraphNotes] = field(default_factory=dict)
    # The stored findings whose triggers the model holds, each with those ops.
    suspects: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The ops of which the recipe keeps every node on the CPU.
    ops_kept_on_cpu: Sequence[str] = ()
    # Whether the child had sent its whole verdict, and gone on to estimate the model's cost.
    is_estimating: bool = False
    # Only a request that asks for it has one, and only if the model was exported.
    identity: ExportedIdentity | None = None

    @property
    def suspects_on_backend(self) -> dict[str, Sequence[str]]:
        """Return the suspected findings, but for those whose ops the recipe keeps off HTP."""
        on_cpu = set(self.ops_kept_on_cpu)
        return {finding: ops for finding, ops in self.suspects.items() if not on_cpu.issuperset(ops)}


def result_of(request: PairRequest, report: watch.ChildReport, notes: ChildNotes, folder: Path) -> Result:
    """Return the result of one attempt. `folder` is the temporary folder that the child worked in."""
    reader = log_reader(framework_of(flow_named(request.pair.flow)))
    log, _, _ = report.log.decode(errors="replace").partition(ESTIMATE_MARK)
    # A child that died has sent no status, and may not have sent a stage.
    result = _decoded(request, {"status": Status.ERROR, "stage": Stage.BUILD, **report.fields})
    result = replace(
        result,
        seconds=round(report.seconds, 3),
        peak_rss_mb=round(report.peak_rss_mb, 1),
        fingerprint=fingerprint(result.files),
        on_device=notes.from_device and bool(result.outputs),
    )
    result = _with_fallback_reasons(result, reader.fallback_reasons(log, result.fallback_ops))
    # Once it has sent a mismatch, a child only looks for the cause, and its death changes nothing.
    verdict_is_final = result.status is Status.MISMATCH or notes.is_estimating
    if not verdict_is_final:
        result = _with_ending(result, report, reader, log)
    elif result.graph and not notes.is_estimating and not isinstance(report.ending, watch.Finished):
        # A model that generates still had its other graphs and its texts to come.
        warning = f"the check went no further than this mismatch: the process {report.ending}"
        result = replace(result, warnings=[*result.warnings, warning])
    if notes.is_estimating and result.cost is None:
        result = replace(
            result, cost=Cost(why_missing=f"the process {report.ending} while it was estimating")
        )
    if notes.measured_ms is not None:
        cost = result.cost or Cost(why_missing="none was made", was_estimated=False)
        result = replace(result, cost=replace(cost, measured_ms=notes.measured_ms))
    has_verdict = isinstance(report.ending, watch.Finished) or verdict_is_final
    if has_verdict and notes.exceptions:
        result = _with_exception(result, notes, reader, log)
    if result.status.fails and not result.hint:
        result = replace(result, hint=reader.hint(" ".join([result.message, *notes.exceptions])))
    if result.graph and result.status not in (Status.MISMATCH, Status.INCONCLUSIVE):
        # The judge's own messages name the graph already.
        result = replace(result, message=in_graph(result.graph, result.message), raised=result.cause)
    result = with_speed_bars(result, request.settings.speed_bars)
    return _with_attempt(_without_temporary_paths(result, folder), request)


def result_without_report(request: PairRequest, message: str) -> Result:
    """Return an error for a pair whose child could not be watched to its end."""
    return _with_attempt(_decoded(request, {"status": Status.ERROR, "message": message}), request)


def _decoded(request: PairRequest, sent_fields: Mapping[str, Any]) -> Result:
    """Check the types of the fields that a child sent, and add those that the request settles."""
    case = request.pair.case
    flow = flow_named(request.pair.flow)
    settings = request.settings
    device = device_for(flow, settings)
    request_fields = {
        "id": request.pair.id,
        "case": case.name,
        "flow": flow.name,
        "dtype": case.dtype,
        "soc": settings.soc,
        "seed": settings.seed,
        "device": device.name if device else "",
        "flow_options": options_for(flow, settings),
        "target": case.target,
        "framework": framework_of(flow).name,
        "precision": flow.precision,
        "control": flow.control,
        "params": case.params,
        "tags": case.tags,
        "source": case.source,
        "require": settings.require,
    }
    return decode(Result, {**sent_fields, **request_fields})


def _with_fallback_reasons(result: Result, logged_by_op: Mapping[str, str]) -> Result:
    """Join what the flow knew of each node that fell back with what the log says of the node's op."""
    nodes = []
    first_reason_by_op: dict[str, str] = {}
    for node in result.fallback_nodes:
        reasons = [reason for reason in (node.reason, logged_by_op.get(node.op)) if reason]
        joined = "; ".join(reasons) or _NO_REASON_LOGGED
        nodes.append(replace(node, reason=joined))
        first_reason_by_op.setdefault(node.op, joined)
    return replace(result, fallback_nodes=nodes, fallback_reasons={**logged_by_op, **first_reason_by_op})


def _with_ending(result: Result, report: watch.ChildReport, reader: LogReader, log: str) -> Result:
    """Give the result the status and the message of its child's death, if the child did not finish."""
    ending = report.ending
    match ending:
        case watch.Finished():
            return result
        case watch.Crashed(signal):
            return replace(
                result,
                status=Status.CRASH,
                signal=signal,
                message=reader.explain_crash(signal, report.native_stack, log),
                native_stack=report.native_stack,
                python_stack=report.python_stack,
            )
        case watch.ExitedEarly():
            message = reader.with_last_words(f"the process {ending} before it had a result", log)
            return replace(result, status=Status.ERROR, message=message)
        case watch.TimedOut(deadlocked=True):
            message = "the process deadlocked: every thread waits for another"
            return replace(result, status=Status.TIMEOUT, circumstance=Circumstance.DEADLOCK, message=message)
        case watch.TimedOut():
            hint = _JUDGE_WAS_STOPPED if result.stage is Stage.COMPARE and result.accuracy else result.hint
            return replace(
                result, status=Status.TIMEOUT, message=f"the process {ending} (--timeout)", hint=hint
            )
        case watch.OutOfMemory():
            return replace(result, status=Status.OOM, message=f"the process {ending} (--memory-limit)")
        case _:
            assert_never(ending)


def _with_exception(result: Result, notes: ChildNotes, reader: LogReader, log: str) -> Result:
    """Explain the exception that ended a pair. Where the log says more, `raised` keeps the first wording."""
    raised = reader.explain_error(notes.exceptions, log)
    message = decode_dtypes(reader.deeper_cause(raised, log, notes.cause))
    if notes.dynamic_sizes and _is_about_dynamic_shapes(message):
        message = f"{message.rstrip('.!')}. The dynamic sizes: {notes.dynamic_sizes}"
    return replace(result, message=message, raised=raised if raised != message else "")


def _is_about_dynamic_shapes(framework_error: str) -> bool:
    """Say whether a framework's own error speaks of dynamic shapes. Such an error seldom says which."""
    return "dynamic" in framework_error.lower()


def _without_temporary_paths(result: Result, folder: Path) -> Result:
    """Write "<tmp>" for the child's temporary folders, so that a failure reads the same in every run."""
    temporary_path = re.compile(rf"{re.escape(str(folder.parent))}(/tmp\w{{8}})*")

    def scrubbed(text: str) -> str:
        return temporary_path.sub("<tmp>", text)

    return replace(
        result,
        message=scrubbed(result.message),
        raised=scrubbed(result.raised),
        native_stack=result.native_stack and scrubbed(result.native_stack),
        python_stack=result.python_stack and scrubbed(result.python_stack),
    )


def _with_attempt(result: Result, request: PairRequest) -> Result:
    """Record the result as its own first attempt, to which any retry is added."""
    attempt = Attempt(
        status=result.status,
        stage=result.stage,
        signal=result.signal,
        message=result.message,
        seconds=result.seconds,
        isolation=request.settings.isolation,
    )
    return replace(result, attempts=(attempt,))
