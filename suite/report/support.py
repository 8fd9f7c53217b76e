"""Builds the support matrix: what the results prove about each op, by framework, precision and SoC."""

import csv
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from suite.records.origins import Processor
from suite.records.ran_on import RanOn
from suite.records.result import Result, Status
from suite.report.findings import StoredFinding
from suite.report.op_placement import placement_of
from suite.report.text import csv_cell, flow_options_text

# These nodes are the bookkeeping of an exported graph, which no backend runs.
_NOT_AN_OP = re.compile(r"getitem|_assert|sym_size|sym_constrain|lift_fresh_copy|\bdetach|^Constant$")
_CASES_IN_CSV = 20


class Support(StrEnum):
    """Says what a case shows about an op. A cell takes the first of these that any of its cases shows."""

    CRASHES = "crashes"
    WRONG = "wrong"
    FAILS = "fails"
    FALLS_BACK = "falls back"
    RUNS = "runs on the HTP simulator"
    RUNS_ON_DEVICE = "runs on a device"
    COMPILES = "compiles"
    UNCLEAR = "unclear"


# A status that is not listed here, such as a skip, shows nothing about any op.
_SUPPORT_OF_STATUS = {
    Status.CRASH: Support.CRASHES,
    Status.MISMATCH: Support.WRONG,
    Status.ERROR: Support.FAILS,
    Status.TIMEOUT: Support.FAILS,
    Status.OOM: Support.FAILS,
    Status.FALLBACK: Support.FALLS_BACK,
    Status.PASS: Support.RUNS,
    Status.COMPILED: Support.COMPILES,
    Status.INCONCLUSIVE: Support.UNCLEAR,
}
_FAULTS = frozenset({Support.CRASHES, Support.WRONG, Support.FAILS})


class SupportColumn(NamedTuple):
    """Names a column of the matrix. support.csv has these fields as its headings."""

    framework: str
    precision: str
    soc: str
    flow: str
    options: str

    @classmethod
    def of(cls, result: Result) -> "SupportColumn":
        place = f"on {result.device}" if result.device else ""
        options = ", ".join(filter(None, [place, flow_options_text(result)]))
        return cls(result.framework, result.precision, result.soc, result.flow, options)


@dataclass
class SupportCell:
    """Holds the evidence about one op in one column."""

    # The indices of the results that hold this op, by what each shows about it.
    cases: dict[Support, list[int]] = field(default_factory=lambda: defaultdict(list))
    # Whether a case judged the op by itself, or triage reduced a failure to it.
    tested_alone: bool = False
    # Whether a case with several ops failed, and no op is known to account for that.
    is_suspect: bool = False
    # Whether a case with several ops fell back, and nothing shows where this op ran in it.
    may_fall_back: bool = False

    @property
    def support(self) -> Support:
        """Return the worst that the cases show, unless a doubt remains that no case settled."""
        worst = next(support for support in Support if support in self.cases)
        if self.tested_alone:
            return worst
        claims_htp = worst in (Support.RUNS, Support.RUNS_ON_DEVICE, Support.COMPILES)
        if self.is_suspect or (self.may_fall_back and claims_htp):
            return Support.UNCLEAR
        return worst

    @property
    def indices(self) -> list[int]:
        """Return the indices of all the cell's results, the worst first."""
        return [index for support in Support for index in self.cases.get(support, ())]


# The key is an op and a column.
SupportMatrix = dict[tuple[str, SupportColumn], SupportCell]


class _CaseWithSeveralOps(NamedTuple):
    """Holds a result whose ops can be judged only once the evidence on single ops is all in."""

    result: Result
    result_index: int
    column: SupportColumn
    ops: Sequence[str]
    # The ops that triage reduced the failure to.
    blamed_ops: Collection[str]


def support_matrix(results: Sequence[Result], findings: Sequence[StoredFinding] = ()) -> SupportMatrix:
    """Return a cell for each op and column about which some result shows something.

    A case with several ops that passes vouches for each of them. One that fails blames only the op that
    triage reduced it to.
    """
    findings_by_id = defaultdict(list)
    for finding in findings:
        for pair_id in {blame.id for blame in finding.blames}:
            findings_by_id[pair_id].append(finding)

    matrix: SupportMatrix = defaultdict(SupportCell)
    cases_with_several_ops = []
    for index, result in enumerate(results):
        if result.control or result.status not in _SUPPORT_OF_STATUS:
            continue
        column = SupportColumn.of(result)
        ops = [name for name in result.graph_ops if _is_op(name)]
        if len(ops) == 1:
            support = _support_of_whole_case(result)
            cell = matrix[ops[0], column]
            cell.cases[support].append(index)
            cell.tested_alone |= support not in (Support.UNCLEAR, Support.COMPILES)
            continue
        faults = _faults_found_by_triage(result, ops, findings_by_id.get(result.id, ()))
        for op, fault in faults.items():
            cell = matrix[op, column]
            cell.cases[fault].append(index)
            cell.tested_alone = True
        cases_with_several_ops.append(_CaseWithSeveralOps(result, index, column, ops, faults.keys()))

    faulty_cells = {key for key, cell in matrix.items() if cell.support in _FAULTS}
    for case in cases_with_several_ops:
        _add_case_with_several_ops(matrix, case, faulty_cells)
    return dict(sorted(matrix.items()))


def _support_of_whole_case(result: Result) -> Support:
    """Return what a result shows about its case as a whole."""
    if result.status is Status.COMPILED and result.fallback_ops:
        return Support.FALLS_BACK
    return _runs(result) if result.status is Status.PASS else _SUPPORT_OF_STATUS[result.status]


def _runs(result: Result) -> Support:
    return Support.RUNS_ON_DEVICE if result.ran_on is RanOn.DEVICE else Support.RUNS


def _faults_found_by_triage(
    result: Result, ops: Collection[str], findings: Sequence[StoredFinding]
) -> dict[str, Support]:
    """Return each of `ops` that triage reduced this result's failure to, with how the op fails alone."""
    faults = {}
    for finding in findings:
        if not finding.covers(result):
            continue
        for blame in finding.blames:
            if blame.id == result.id and blame.op in ops and blame.status in _SUPPORT_OF_STATUS:
                faults[blame.op] = _SUPPORT_OF_STATUS[Status(blame.status)]
    return faults


def _add_case_with_several_ops(
    matrix: SupportMatrix, case: _CaseWithSeveralOps, faulty_cells: Collection[tuple[str, SupportColumn]]
) -> None:
    """Add what a case shows about each of its ops that triage did not blame."""
    case_support = _support_of_whole_case(case.result)
    has_faulty_op = any((op, case.column) in faulty_cells for op in case.ops)
    is_unexplained_fault = case_support in _FAULTS and not has_faulty_op
    fell_back = case_support is Support.FALLS_BACK
    placement = placement_of(case.result) if fell_back else {}
    for op in case.ops:
        if op in case.blamed_ops:
            continue
        cell = matrix[op, case.column]
        cell.cases[_support_of_one_op(case.result, case_support, placement.get(op))].append(case.result_index)
        cell.is_suspect |= is_unexplained_fault
        cell.may_fall_back |= fell_back and op not in placement


def _support_of_one_op(result: Result, case_support: Support, processor: Processor | None) -> Support:
    """Return what a case with several ops proves about one of them, which ran on `processor` if known."""
    if case_support in _FAULTS:
        return Support.UNCLEAR
    if case_support is not Support.FALLS_BACK:
        return case_support
    if processor is Processor.HTP:
        return Support.COMPILES if result.status is Status.COMPILED else _runs(result)
    return Support.FALLS_BACK if processor is Processor.CPU else Support.UNCLEAR


def write_support(matrix: SupportMatrix, results: Sequence[Result], file: Path) -> None:
    """Write support.csv, with a row for each cell. `results` are those that the matrix was built from."""
    # A count of the device's runs would move the columns after it, so only a run that needs one has it.
    has_device = any(Support.RUNS_ON_DEVICE in cell.cases for cell in matrix.values())
    counted = [support for support in Support if has_device or support is not Support.RUNS_ON_DEVICE]
    with file.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["op", *SupportColumn._fields, "support", "tested alone", *counted, "cases"])
        for (op, column), cell in matrix.items():
            texts = [op, *column, cell.support, "yes" if cell.tested_alone else "no"]
            counts = [len(cell.cases.get(support, ())) for support in counted]
            pair_ids = " ".join(results[index].id for index in cell.indices[:_CASES_IN_CSV])
            writer.writerow([*map(csv_cell, texts), *counts, csv_cell(pair_ids)])


@cache
def _is_op(name: str) -> bool:
    return not _NOT_AN_OP.search(name)
