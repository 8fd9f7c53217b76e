"""Builds the table of estimated speed, which the terminal and every report show."""

from collections import defaultdict
from collections.abc import Sequence

from suite.records.cost import Cost
from suite.records.result import Result
from suite.report.advice import some_of
from suite.report.text import case_label, qualified

TITLE = "Estimated speed"
FIGURE_NAMES = ("estimated latency", "likely range", "cycles", "DDR traffic", "spills")
MEASURED = "measured"
# The first columns hold names that a user chose, and the rest hold figures.
NAME_COLUMNS = 2
LEGEND = "The latency is an estimate for one call on the SoC, from HTP's compiler."
_NOTHING_MEASURED = "No device was measured."
_HOW_MEASURED = "The measured time is the median of one call on the device, after a warm-up."
_MOST_ROWS = 80
_MOST_REMARKS = 10


def header(results: Sequence[Result]) -> list[str]:
    """Return the headings of the table. It has a column of measured times only if some result has one."""
    measured = [MEASURED] if _has_measured_time(results) else []
    return ["model", "flow", *measured, *FIGURE_NAMES, "partitions"]


def _has_measured_time(results: Sequence[Result]) -> bool:
    return any(result.cost and result.cost.measured_ms is not None for result in results)


def speed_table(results: Sequence[Result]) -> tuple[list[list[str]], list[str]]:
    """Return the table's rows, and the lines to show under it. Of too many pairs, the slowest are kept."""
    costs = [(result, result.cost) for result in results if result.cost]
    if not costs:
        return [], []
    slowest = sorted(costs, key=lambda pair: (-(pair[1].cycles or 0), -(pair[1].measured_ms or 0)))
    del slowest[_MOST_ROWS:]
    slowest.sort(key=lambda pair: (pair[0].case, pair[0].flow, pair[0].soc, pair[0].device))
    with_measured = _has_measured_time(results)
    legend = f"{LEGEND} {_HOW_MEASURED if with_measured else _NOTHING_MEASURED}"
    if len(slowest) < len(costs):
        legend += f" These are the slowest {len(slowest)} of {len(costs)}."

    ids_by_remark = defaultdict(list)
    for result, cost in slowest:
        for remark in remarks(cost):
            ids_by_remark[remark].append(result.id)
    lines = [f"{some_of(pair_ids, 1)}: {remark}." for remark, pair_ids in ids_by_remark.items()]
    if len(lines) > _MOST_REMARKS:
        lines[_MOST_REMARKS:] = [
            f"The report has {len(lines) - _MOST_REMARKS} more remarks, beside each pair."
        ]
    return [_row(result, cost, with_measured=with_measured) for result, cost in slowest], [legend, *lines]


def remarks(cost: Cost) -> list[str]:
    """Return what a reader must know beside the figures, as clauses, starting with what was not counted."""
    if not cost.was_estimated:
        return []
    if cost.cycles is None:
        return [f"there is no estimate: {cost.why_missing}"]
    left_out = [f"the estimate does not count {work}" for work in cost.uncounted]
    return [*left_out, *filter(None, [cost.why_missing]), *cost.notes]


def figures(cost: Cost) -> list[str]:
    """Return the text of each figure, in the order of `FIGURE_NAMES`."""
    return [
        latency_text(cost),
        range_text(cost),
        "-" if cost.cycles is None else f"{cost.cycles:,}",
        size_text(cost.traffic_bytes),
        size_text(cost.spill_bytes),
    ]


def latency_text(cost: Cost) -> str:
    """Write the latency, such as "0.78 ms", and mark one that leaves out some of the work."""
    if cost.latency_ms is None:
        return "-" if cost.complete or cost.cycles is None else "- (incomplete)"
    text = f"{milliseconds_text(cost.latency_ms)} ms"
    return text if cost.complete else f"{text} (incomplete)"


def measured_text(cost: Cost) -> str:
    return "-" if cost.measured_ms is None else f"{milliseconds_text(cost.measured_ms)} ms"


def range_text(cost: Cost) -> str:
    if cost.low_ms is None or cost.high_ms is None:
        return "-"
    return f"{milliseconds_text(cost.low_ms)} to {milliseconds_text(cost.high_ms)} ms"


def milliseconds_text(milliseconds: float) -> str:
    """Write a time with no more digits than an estimate deserves, as in 0.78, 5.3 and 216."""
    if milliseconds < 2:
        return f"{milliseconds:.2f}"
    return f"{milliseconds:.1f}" if milliseconds < 20 else f"{milliseconds:,.0f}"


def size_text(size_bytes: int | None) -> str:
    if size_bytes is None:
        return "-"
    if size_bytes == 0:
        return "none"
    return f"{size_bytes / 1e6:,.1f} MB" if size_bytes >= 1e5 else f"{size_bytes / 1e3:.1f} kB"


def _row(result: Result, cost: Cost, *, with_measured: bool) -> list[str]:
    measured = [measured_text(cost)] if with_measured else []
    return [
        case_label(result),
        qualified(result.flow, result),
        *measured,
        *figures(cost),
        str(result.partitions),
    ]
