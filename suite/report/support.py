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

from suite.records.op_names import bare
from suite.records.result import Result, Status
from suite.report.findings import StoredFinding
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

    @property
    def support(self) -> Support:
        found = next(each for each in Support if each in self.cases)
        return Support.UNCLEAR if self.suspect and not self.alone else found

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
        on_cpu = set(map(bare, results[index].fallback_ops))
        for op in (each for each in ops if each not in blamed):
            # A framework renames and decomposes ops, so one that is not named may still have fallen back.
            unproven = shows in _FAULTS or (shows is Support.FALLS_BACK and bare(op) not in on_cpu)
            found = matrix[op, column]
            found.cases[Support.UNCLEAR if unproven else shows].append(index)
            found.suspect |= unexplained
    return dict(sorted(matrix.items()))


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
