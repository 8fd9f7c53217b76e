"""The support matrix: what the results prove about each op, by framework, precision and SoC."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from suite.records.origins import Processor
from suite.records.result import Result, Status
from suite.report.findings import StoredFinding
from suite.report.op_placement import placement_of
from suite.report.text import cell

# Bookkeeping in an exported graph, which no backend runs.
_NOT_AN_OP = re.compile(r"getitem|_assert|sym_size|sym_constrain|lift_fresh_copy|\bdetach|^Constant$")
_CASES_IN_CSV = 20


class Support(StrEnum):
    """A cell takes the first of these that any of its cases shows."""

    CRASHES = "crashes"
    WRONG = "wrong"
    FAILS = "fails"
    FALLS_BACK = "falls back"
    RUNS = "runs on the HTP simulator"
    COMPILES = "compiles"
    UNCLEAR = "unclear"


_SHOWS = {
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


class Column(NamedTuple):
    framework: str
    precision: str
    soc: str
    flow: str
    options: str


@dataclass
class Cell:
    # Indices of the results that speak for this op, by what they show.
    cases: dict[Support, list[int]] = field(default_factory=lambda: defaultdict(list))
    # Whether any case tried the op by itself, and could tell.
    alone: bool = False
    # Whether a many-op case failed that no other op accounts for.
    suspect: bool = False
    # Whether a many-op case fell back, and nothing shows that this op stayed on HTP in it.
    may_fall_back: bool = False

    @property
    def support(self) -> Support:
        worst = next(support for support in Support if support in self.cases)
        is_in_doubt = self.suspect or (self.may_fall_back and worst in (Support.RUNS, Support.COMPILES))
        return Support.UNCLEAR if is_in_doubt and not self.alone else worst

    @property
    def indices(self) -> list[int]:
        """Worst first."""
        return [index for each in Support for index in self.cases.get(each, ())]


Matrix = dict[tuple[str, Column], Cell]


def support_matrix(results: Sequence[Result], findings: Sequence[StoredFinding] = ()) -> Matrix:
    """A many-op case that passes vouches for each of its ops. One that fails blames only its culprit."""
    matrix: Matrix = defaultdict(Cell)
    blames = defaultdict(list)
    for finding in findings:
        for blame in finding.blames:
            blames[blame.id].append((finding, blame))
    together = []
    for index, result in enumerate(results):
        if result.control or result.status not in _SHOWS:
            continue
        options = ", ".join(f"{key}={value}" for key, value in sorted(result.flow_options.items()))
        column = Column(result.framework, result.precision, result.soc, result.flow, options)
        shows = _SHOWS[result.status]
        if shows is Support.COMPILES and result.fallback_ops:
            shows = Support.FALLS_BACK
        ops = list(filter(_is_op, result.graph_ops))
        if len(ops) == 1:
            found = matrix[ops[0], column]
            found.cases[shows].append(index)
            found.alone |= shows not in (Support.UNCLEAR, Support.COMPILES)
            continue
        blamed = {
            blame.op: _SHOWS[Status(blame.status)]
            for finding, blame in blames.get(result.id, ())
            if finding.covers(result) and blame.op in ops and blame.status in _SHOWS
        }
        for op, fault in blamed.items():
            matrix[op, column].cases[fault].append(index)
            matrix[op, column].alone = True
        together.append((index, column, shows, ops, blamed))

    faulty = {key for key, found in matrix.items() if found.support in _FAULTS}
    for index, column, shows, ops, blamed in together:
        unexplained = shows in _FAULTS and not any((op, column) in faulty for op in ops)
        placement = placement_of(results[index]) if shows is Support.FALLS_BACK else {}
        for op in (op for op in ops if op not in blamed):
            op_cell = matrix[op, column]
            op_cell.cases[_shown_for_op(results[index], shows, placement.get(op))].append(index)
            op_cell.suspect |= unexplained
            op_cell.may_fall_back |= shows is Support.FALLS_BACK and op not in placement
    return dict(sorted(matrix.items()))


def _shown_for_op(result: Result, shows: Support, processor: Processor | None) -> Support:
    """Return what a many-op case proves of one of its ops, given what it shows as a whole."""
    if shows is not Support.FALLS_BACK:
        return Support.UNCLEAR if shows in _FAULTS else shows
    if processor is Processor.HTP:
        return Support.COMPILES if result.status is Status.COMPILED else Support.RUNS
    return Support.FALLS_BACK if processor is Processor.CPU else Support.UNCLEAR


def write_support(matrix: Matrix, results: Sequence[Result], file: Path) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        rows = csv.writer(stream)
        rows.writerow(["op", *Column._fields, "support", "tested alone", *Support, "cases"])
        for (op, column), found in matrix.items():
            counts = Counter({shows: len(indices) for shows, indices in found.cases.items()})
            ids = " ".join(results[index].id for index in found.indices[:_CASES_IN_CSV])
            words = [op, *column, found.support, "yes" if found.alone else "no"]
            rows.writerow([*map(cell, words), *(counts[each] for each in Support), cell(ids)])


@cache
def _is_op(name: str) -> bool:
    return not _NOT_AN_OP.search(name)
