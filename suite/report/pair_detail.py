"""Builds what the page's side panel shows of one result, as JSON data."""

import re
from typing import Any

from suite.baseline import Assessment
from suite.records.result import REQUIREMENT, Output, Result, Status
from suite.report import speed
from suite.report.excerpts import faulting_frames, is_innermost_first, log_excerpt, python_excerpt
from suite.report.model import Report
from suite.report.page_data import scrubbed
from suite.report.text import clean, head, shell_line

_OUTPUTS_SHOWN = 64
_FALLBACK_NODES_SHOWN = 64


def pair_detail(report: Report, result: Result, assessment: Assessment) -> dict[str, Any]:
    """Return what the side panel shows of one result, which pair.js reads. Empty fields are left out."""
    files = report.sweep.files
    # A pair that was skipped ran in float, so its figures say nothing of its flow.
    outputs = [] if result.status is Status.SKIP else result.outputs
    wrong_outputs_first = sorted(outputs, key=lambda output: not output.problem)
    misses_requirement = result.rung == REQUIREMENT
    detail = {
        "soc": result.soc,
        "seed": result.seed,
        "stage": result.stage,
        "signal": result.signal,
        "firstWrongIn": None if misses_requirement else result.rung,
        "missesRequirement": misses_requirement,
        "seconds": result.seconds,
        "stageSeconds": {stage: round(seconds or 0, 2) for stage, seconds in result.stage_seconds.items()},
        "memoryMb": result.peak_rss_mb,
        "partitions": result.partitions,
        "delegatedOps": result.delegated_ops,
        "fallbackOps": result.fallback_ops,
        "outputs": [_output_record(output) for output in wrong_outputs_first[:_OUTPUTS_SHOWN]],
        "moreOutputs": max(0, len(outputs) - _OUTPUTS_SHOWN),
        "log": result.log if result.log in files else None,
        "rerunCommand": report.rerun_command(result),
        "faultingFrames": clean(faulting_frames(result.native_stack)),
        "nativeStack": head(result.native_stack),
        "pythonStack": python_excerpt(result.python_stack),
        "pythonStackIsInnermostFirst": is_innermost_first(result.python_stack),
        **_next_step(report, result),
    }
    if (result.status.fails or assessment.unexpected) and (log := files.read(result.log)):
        detail["logExcerpt"] = log_excerpt(log)
    for name, value in _free_text_fields(report, result, assessment).items():
        if value:
            detail[name] = scrubbed(value)
    return {name: value for name, value in detail.items() if value}


def _next_step(report: Report, result: Result) -> dict[str, str]:
    """Return a failure's `explain` command, or the options that give it to `triage`, if either helps."""
    if not result.status.fails or result.status is Status.INVALID or result.on_device:
        return {}
    if result.rung != REQUIREMENT:
        return {"triageOptions": shell_line(["--filter", f"^{re.escape(result.id)}$"])}
    return {} if result.was_compiled else {"explainCommand": report.rerun_command(result, "explain")}


def _free_text_fields(report: Report, result: Result, assessment: Assessment) -> dict[str, Any]:
    """Return the fields of a pair's detail that may hold a local path, or be of any length."""
    fallback_nodes = result.fallback_nodes[:_FALLBACK_NODES_SHOWN]
    fields: dict[str, Any] = {
        "flowOptions": result.flow_options,
        "message": result.message,
        "hint": result.hint,
        "baselineReason": assessment.reason_beside(result),
        "warnings": result.warnings,
        "fallbackReasons": result.fallback_reasons,
        "fallbackNodes": [[node.op, node.place, node.remedy] for node in fallback_nodes],
        "source": result.source,
    }
    if report.baseline and (entry := report.baseline.entry(result)):
        fields["baselineNotes"] = {key: str(note) for key, note in entry.notes.items()}
    if result.cost:
        figures = list(zip(speed.FIGURE_NAMES, speed.figures(result.cost), strict=True))
        if result.cost.measured_ms is not None:
            figures.insert(0, (speed.MEASURED, speed.measured_text(result.cost)))
        fields["speed"] = figures
        fields["speedRemarks"] = speed.remarks(result.cost)
    if len(result.attempts) > 1:
        fields["attempts"] = [
            [attempt.status, attempt.stage, attempt.isolation, attempt.signal, attempt.message]
            for attempt in result.attempts
        ]
    return fields


def _output_record(output: Output) -> list[Any]:
    """Return one output's figures. `outputRows` in pair.js names the items, in order."""
    return [
        clean(output.name),
        output.dtype,
        output.shape,
        output.sqnr_db,
        output.required_db,
        output.simulation_db,
        output.max_error,
        output.problem,
        clean(output.detail),
    ]
