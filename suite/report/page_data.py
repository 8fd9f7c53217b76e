"""Builds the JSON data that index.html embeds, and that the scripts in templates/ read.

A sweep may have tens of thousands of results, so the records that repeat are lists and not objects. The page
shows every string as text, so strings are scrubbed and shortened here, but never escaped.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from suite.baseline import Assessment, Kind
from suite.baseline.diff import Diff
from suite.records.codec import plain
from suite.records.precision import Precision
from suite.records.result import Problem, Result, Stage, Status
from suite.report.accuracy import shown_sqnr
from suite.report.model import Report, ResultColumn
from suite.report.support import Support, SupportColumn, SupportMatrix
from suite.report.text import case_label, conditions, failure_cause, head, one_line, plural, qualified

DETAILS_PER_BLOCK = 200
_REASON_CHARS = 800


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
    result_in_column = dict(zip(report.columns, report.sweep.results, strict=True))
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
        "stages": list(Stage),
        "detailsPerBlock": DETAILS_PER_BLOCK,
        "hasBaseline": report.baseline is not None,
        "columns": [_column_data(column, result_in_column[column]) for column in columns],
        "pairs": pairs,
        "strings": strings.texts(),
        "comparisons": comparisons,
        "support": _support_data(report.support),
        "findings": _findings_data(report),
        "trend": scrubbed(plain(report.sweep.trend)),
    }


def _columns_in_order(report: Report) -> list[ResultColumn]:
    """Return the distinct columns, with the flows in the order in which the user gave them."""
    flows = [flow for manifest in report.sweep.manifests for flow in manifest.flows]

    def position(column: ResultColumn) -> tuple[int, ResultColumn]:
        return (flows.index(column.flow) if column.flow in flows else len(flows)), column

    return sorted(set(report.columns), key=position)


def _column_data(column: ResultColumn, result: Result) -> dict[str, str]:
    """Return a column's heading, and its names in an address, which do not depend on the other columns."""
    flow, setup = one_line(column.flow), one_line(conditions(result, name_default_soc=True))
    return {"flow": flow, "conditions": one_line(column.conditions), "setup": setup, "key": f"{flow} {setup}"}


def _pair_record(result: Result, assessment: Assessment, column: int, strings: _StringTable) -> list[Any]:
    """Return what a result's cell and the search need. `readPair` in pairs.js names the items, in order."""
    sqnr_db = shown_sqnr(result)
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
    for index, (result, assessment) in enumerate(report.assessed()):
        if assessment.kind not in (Kind.EXPECTED, Kind.KNOWN):
            reason = report.change_from_baseline(result, assessment)
            items_by_kind[assessment.kind].append([index, one_line(reason, _REASON_CHARS)])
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
        "isWithEarlierRun": False,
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
        "isWithEarlierRun": True,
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
        "columns": [_support_column_data(column) for column in columns],
        "rows": [{"op": one_line(op), "cells": cells} for op, cells in cells_by_op.items()],
    }


def _support_column_data(column: SupportColumn) -> dict[str, str]:
    """Return a column's fields, other words for its precision, and its name in an address."""
    key = one_line(f"{column.flow} {column.soc} {column.options}")
    words = _precision_words(Precision.named(column.precision))
    return {**scrubbed(column._asdict()), "words": words, "key": key}


def _findings_data(report: Report) -> list[dict[str, Any]]:
    """Return each finding, with the indices of the results that it explains in place of its ids."""
    results = report.sweep.results
    indices_by_id = defaultdict(list)
    for index, result in enumerate(results):
        indices_by_id[result.id].append(index)

    findings = []
    uses_of_name: Counter[str] = Counter()
    for finding in report.sweep.findings:
        candidates = [index for pair_id in finding.ids for index in indices_by_id[pair_id]]
        covered = [index for index in candidates if finding.covers(results[index])]
        # Several runs of a merge may each have found the same fault.
        uses_of_name[finding.name] += 1
        uses = uses_of_name[finding.name]
        fields = {
            "name": finding.name if uses == 1 else f"{finding.name}~{uses}",
            "title": finding.title,
            "kind": finding.kind,
            "status": finding.status,
            "owner": finding.owner,
            "progress": finding.evidence,
            "cause": finding.cause,
            "facts": finding.facts(),
            "realModels": finding.real_models,
            "otherFiles": [file for file in finding.files if file != finding.draft],
        }
        findings.append(scrubbed(fields) | {"pairIndices": covered})
    return findings


def scrubbed(value: Any) -> Any:
    """Return JSON data with the local paths taken out of its strings, and the longest strings cut."""
    if isinstance(value, str):
        # Most strings are short and hold no path, and skipping those saves time in a large sweep.
        return head(value) if "/" in value or len(value) > 1000 else value
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrubbed(item) for item in value]
    return value
