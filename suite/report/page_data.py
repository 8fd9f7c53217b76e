"""Builds the JSON data that index.html embeds, and that the scripts in templates/ read.

A sweep may have tens of thousands of results, so the records that repeat are lists and not objects. The page
shows every string as text, so strings are scrubbed and shortened here, but never escaped.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from suite.baseline import Assessment, Kind
from suite.baseline.diff import Diff
from suite.records.codec import plain
from suite.records.precision import Precision
from suite.records.result import EXACT_DB, REQUIREMENT, Output, Problem, Result, Stage, Status
from suite.report import speed
from suite.report.excerpts import log_excerpt
from suite.report.model import Report, ResultColumn
from suite.report.support import Support, SupportMatrix
from suite.report.text import (
    case_label,
    clean,
    conditions,
    failure_cause,
    head,
    one_line,
    plural,
    qualified,
    tail,
)

DETAILS_PER_BLOCK = 200
_OUTPUTS_SHOWN = 64
_FALLBACK_NODES_SHOWN = 64
_REASON_CHARS = 700
_STATUS_MEANINGS = {
    Status.PASS: "The outputs are right, and every op ran on the backend.",
    Status.FALLBACK: "The outputs are right, but some or all ops ran on the CPU.",
    Status.COMPILED: "It was lowered and loaded, and not run.",
    Status.SKIP: "The flow does not apply to this case.",
    Status.INCONCLUSIVE: "It ran, but the comparison cannot tell right from wrong.",
    Status.INVALID: "The case itself raises, before any backend is involved.",
    Status.ERROR: "The toolchain raised an error.",
    Status.TIMEOUT: "It passed its time limit, or deadlocked.",
    Status.OOM: "It passed its memory limit.",
    Status.MISMATCH: "The outputs are wrong, or miss a requirement.",
    Status.CRASH: "A signal killed the process.",
}


class _StringTable:
    """Stores each distinct text once, so that the many results which share it hold only its index."""

    def __init__(self) -> None:
        self._indices: dict[str, int] = {}

    def index(self, text: str) -> int:
        return self._indices.setdefault(text, len(self._indices))

    def texts(self) -> list[str]:
        return [one_line(text, 2000) for text in self._indices]


def view_data(report: Report) -> dict[str, Any]:
    """Return what the views need as soon as the page opens. It is `data` in data.js."""
    strings = _StringTable()
    columns = _columns_in_order(report)
    column_indices = {column: index for index, column in enumerate(columns)}
    pairs = [
        _pair_record(result, assessment, column_indices[column], strings)
        for (result, assessment), column in zip(report.assessed(), report.columns, strict=True)
    ]
    comparisons = []
    if report.baseline:
        comparisons.append(_baseline_comparison(report))
    if report.diff:
        comparisons.append(_earlier_run_comparison(report, report.diff))
    return {
        "statuses": [[status, status.fails, _STATUS_MEANINGS[status]] for status in Status],
        "stages": list(Stage),
        "exactDb": EXACT_DB,
        "detailsPerBlock": DETAILS_PER_BLOCK,
        "hasBaseline": report.baseline is not None,
        "columns": [
            {"flow": one_line(column.flow), "conditions": one_line(column.conditions)} for column in columns
        ],
        "pairs": pairs,
        "strings": strings.texts(),
        "comparisons": comparisons,
        "support": _support_data(report.support),
        "findings": _findings_data(report),
        "trend": _scrubbed(plain(report.sweep.trend)),
    }


def _columns_in_order(report: Report) -> list[ResultColumn]:
    """Return the distinct columns, with the flows in the order in which the user gave them."""
    flows = [flow for manifest in report.sweep.manifests for flow in manifest.flows]

    def position(column: ResultColumn) -> tuple[int, ResultColumn]:
        return (flows.index(column.flow) if column.flow in flows else len(flows)), column

    return sorted(set(report.columns), key=position)


def _pair_record(result: Result, assessment: Assessment, column: int, strings: _StringTable) -> list[Any]:
    """Return what a result's cell and the search need. `readPair` in data.js names the items, in order."""
    sqnr_db = result.sqnr_db
    return [
        one_line(result.id, 1000),
        strings.index(case_label(result)),
        column,
        strings.index(result.status),
        strings.index(assessment.kind),
        int(assessment.unexpected),
        None if sqnr_db is None else round(sqnr_db, 1),
        strings.index(failure_cause(result, " ")),
        strings.index(" ".join([*result.graph_ops, *result.fallback_ops, *result.tags])),
        strings.index(_setup_words(result)),
        len(result.warnings),
        strings.index(_failure_word(result)),
    ]


def _setup_words(result: Result) -> str:
    """Return the words for how a pair ran, by which a search may look for it."""
    words = [result.framework, result.soc, result.precision, _precision_words(result.number_format)]
    if result.status.fails and result.stage:
        words.append(result.stage)
    words.append(conditions(result))
    return " ".join(word for word in words if word)


def _precision_words(precision: Precision) -> str:
    """Return the other words that people use for a precision, such as "int8" for 8a8w."""
    return f"int{precision.activation_bits} quantized" if precision.is_quantized else ""


def _failure_word(result: Result) -> str:
    """Return a word for a failure's cell, or "" where the SQNR says enough."""
    if not result.status.fails:
        return ""
    if result.status is not Status.MISMATCH:
        return result.signal or result.stage or ""
    for output in result.outputs:
        if output.problem and output.problem != Problem.VALUES:
            return output.problem
    return ""


def _baseline_comparison(report: Report) -> dict[str, Any]:
    """Return the section of the Changes view that compares the results with the baseline."""
    items_by_kind: dict[Kind, list[Any]] = defaultdict(list)
    for index, assessment in enumerate(report.assessments):
        if assessment.kind not in (Kind.EXPECTED, Kind.KNOWN):
            items_by_kind[assessment.kind].append([index, one_line(assessment.reason, _REASON_CHARS)])
    groups = [
        _change_group(kind, items_by_kind[kind], is_worse=kind.is_unexpected)
        for kind in Kind
        if kind in items_by_kind
    ]
    if report.review.stale:
        stale_items = [[one_line(pair_id), "no longer a case"] for pair_id in report.review.stale]
        groups.append(_change_group("stale", stale_items, is_worse=False))
    verdict = plural(report.unexpected, "unexpected result") if report.unexpected else "nothing broke"
    return {
        "title": "Against the baseline",
        "summary": f"{plural(len(report.assessments), 'pair')} held to the baseline, and {verdict}.",
        "versions": [],
        "groups": groups,
    }


def _earlier_run_comparison(report: Report, diff: Diff) -> dict[str, Any]:
    """Return the section of the Changes view that compares the results with those of --against."""
    # A result holds dicts, so it cannot be hashed. Its identity finds it as well.
    indices = {id(result): index for index, result in enumerate(report.sweep.results)}
    groups = []
    for change, differences in diff.groups():
        items = []
        for difference in differences:
            result = difference.result
            index_or_id = indices.get(id(result), qualified(result.id, result))
            items.append([index_or_id, one_line(difference.reason, _REASON_CHARS)])
        groups.append(_change_group(change, items, is_worse=change.is_regression))
    return {
        "title": "Against the earlier run",
        "summary": one_line(report.comparison, _REASON_CHARS),
        "versions": [one_line(change) for change in report.changed_versions],
        "groups": groups,
    }


def _change_group(name: str, items: Sequence[Any], *, is_worse: bool) -> dict[str, Any]:
    """Return a group of changes. An item is a result's index, or the id of a pair with none, and a reason."""
    return {"name": name, "isWorse": is_worse, "items": items}


def _support_data(matrix: SupportMatrix) -> dict[str, Any]:
    """Return the support matrix as columns, and a row for each op with null where it has no cell."""
    columns = sorted({column for _, column in matrix})
    column_indices = {column: index for index, column in enumerate(columns)}
    cells_by_op: dict[str, list[Any]] = defaultdict(lambda: [None] * len(columns))
    for (op, column), cell in matrix.items():
        cells_by_op[op][column_indices[column]] = {
            "support": cell.support,
            "testedAlone": cell.tested_alone,
            "cases": {support: cell.cases[support] for support in Support if support in cell.cases},
        }
    return {
        "columns": [
            _scrubbed(column._asdict()) | {"words": _precision_words(Precision.named(column.precision))}
            for column in columns
        ],
        "rows": [{"op": one_line(op), "cells": cells} for op, cells in cells_by_op.items()],
    }


def _findings_data(report: Report) -> list[dict[str, Any]]:
    """Return each finding, with the indices of the results that it explains in place of its ids."""
    results = report.sweep.results
    indices_by_id = defaultdict(list)
    for index, result in enumerate(results):
        indices_by_id[result.id].append(index)

    findings = []
    for finding in report.sweep.findings:
        candidates = [index for pair_id in finding.ids for index in indices_by_id[pair_id]]
        covered = [index for index in candidates if finding.covers(results[index])]
        fields = _scrubbed(plain(replace(finding, ids=(), blames=())))
        findings.append(fields | {"pairIndices": covered})
    return findings


def pair_detail(report: Report, result: Result, assessment: Assessment) -> dict[str, Any]:
    """Return what the side panel shows of one result, which pair.js reads. Empty fields are left out."""
    files = report.sweep.files
    wrong_outputs_first = sorted(result.outputs, key=lambda output: not output.problem)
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
        "moreOutputs": max(0, len(result.outputs) - _OUTPUTS_SHOWN),
        "log": result.log if result.log in files else None,
        "rerunCommand": report.rerun_command(result),
        "nativeStack": head(result.native_stack),
        "pythonStack": tail(result.python_stack),
    }
    if (result.status.fails or assessment.unexpected) and (log := files.read(result.log)):
        detail["logExcerpt"] = log_excerpt(log, result.native_stack)
    for name, value in _free_text_fields(report, result, assessment).items():
        if value:
            detail[name] = _scrubbed(value)
    return {name: value for name, value in detail.items() if value}


def _free_text_fields(report: Report, result: Result, assessment: Assessment) -> dict[str, Any]:
    """Return the fields of a pair's detail that may hold a local path, or be of any length."""
    fallback_nodes = result.fallback_nodes[:_FALLBACK_NODES_SHOWN]
    fields: dict[str, Any] = {
        "flowOptions": result.flow_options,
        "message": result.message,
        "hint": result.hint,
        "baselineReason": assessment.reason,
        "warnings": result.warnings,
        "fallbackReasons": result.fallback_reasons,
        "fallbackNodes": [[node.op, node.place, node.remedy] for node in fallback_nodes],
        "source": result.source,
    }
    if report.baseline and (entry := report.baseline.entry(result)):
        fields["baselineNotes"] = {key: str(note) for key, note in entry.notes.items()}
    if result.cost:
        fields["speed"] = list(zip(speed.FIGURE_NAMES, speed.figures(result.cost), strict=True))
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


def _scrubbed(value: Any) -> Any:
    """Return JSON data with the local paths taken out of its strings, and the longest strings cut."""
    if isinstance(value, str):
        # Most strings are short and hold no path, and skipping those saves time in a large sweep.
        return head(value) if "/" in value or len(value) > 1000 else value
    if isinstance(value, dict):
        return {key: _scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_scrubbed(item) for item in value]
    return value
