"""Prints what the terminal shows when a run has ended: tables, advice, totals, and what to do next."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from suite.baseline.gaps import gaps_in
from suite.records.result import EXACT_DB, REQUIREMENT, Result, Status
from suite.records.runs import Run, rerun_command
from suite.report import advice, answers, speed
from suite.report.accuracy import accuracy_header, accuracy_table, doubts, models_among, shown_sqnr
from suite.report.simulated import lines_without_backend
from suite.report.text import plural

# A run with more cases than this shows only those that failed unexpectedly.
TABLE_ROWS = 40
_WARNING_LINES = 8
_GAP_LINES = 5
_PLACES_SHOWN = 2
# A mismatch shows its SQNR only below this. A higher figure would look right, when a few values are wrong.
_PLAINLY_WRONG_DB = 20
_COLOURS = {Status.PASS: "green", Status.COMPILED: "green", Status.FALLBACK: "cyan", Status.SKIP: "dim"}
# The statuses of a model for which `lowercheck explain` may find a layer to blame.
_EXPLAINABLE = (Status.MISMATCH, Status.INCONCLUSIVE, Status.ERROR, Status.CRASH)

_Row = list[Text]


def styled(status: Status, text: str) -> Text:
    """Return `text` in the colour of the status."""
    return Text(text, style="bold red" if status.fails else _COLOURS.get(status, "yellow"))


def printable(text: str) -> str:
    """Put a space in place of each control character, since a terminal would obey one from a log."""
    return "".join(char if char.isprintable() else " " for char in text)


def show_summary(
    console: Console, run: Run, unexpected: Sequence[Result], baseline_lines: Sequence[str]
) -> None:
    """Print the whole summary. `unexpected` are the results that fail the run."""
    results = sorted(run.results, key=lambda result: (result.case, result.dtype))
    if results:
        _print_table(console, _status_table(run, results, unexpected))
    show_details(console, run, results, unexpected)
    _print_paragraph(console, baseline_lines)

    console.print()
    if doubt := doubts(results):
        console.print(f"{doubt}.", style="bold yellow")
    console.print("\n".join([_totals(run, unexpected), *_next_steps(run, unexpected)]))


def show_details(console: Console, run: Run, results: Sequence[Result], unexpected: Sequence[Result]) -> None:
    """Print what is known of the results beyond their statuses. A result in Python shows this part too."""
    _print_answers(console, results)
    _print_accuracy(console, results)
    _print_paragraph(console, lines_without_backend(results))
    _print_speed(console, results)
    _print_fallbacks(console, run, results)
    _print_paragraph(console, _warning_lines(results))
    _print_paragraph(console, [f"hint: {hint}" for hint in advice.hints(unexpected)])


def _print_paragraph(console: Console, lines: Iterable[str]) -> None:
    """Print the lines after an empty one, or nothing if there are none."""
    if text := "\n".join(map(printable, lines)):
        console.print("\n" + text)


def _print_table(console: Console, table: Sequence[_Row]) -> None:
    """Print the rows in aligned columns. The last cell of a row is not padded."""
    widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
    console.print()
    for row in table:
        for cell, width in zip(row[:-1], widths, strict=False):
            cell.align("left", width)
        console.print(Text("  ").join(row))


def _column_of(run: Run, result: Result) -> str:
    """Return the heading of the result's column: its flow, and its SoC if the run has several."""
    return run.manifest.settings.item(result.flow, result.soc)


def _status_table(run: Run, results: Sequence[Result], unexpected: Sequence[Result]) -> list[_Row]:
    """Return a table with a row for each case and a column for each flow.

    A large run has rows only for the cases with an unexpected result, and then the counts of each status.
    """
    results_by_row: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in results:
        row_name = result.case if result.dtype == "float32" else f"{result.case} ({result.dtype})"
        results_by_row[row_name][_column_of(run, result)] = result
    columns = _columns_with_results(run)

    row_names = list(results_by_row)
    is_large_run = len(row_names) > TABLE_ROWS
    if is_large_run:
        unexpected_ids = {result.id for result in unexpected}
        row_names = [
            name
            for name, row in results_by_row.items()
            if any(cell.id in unexpected_ids for cell in row.values())
        ]

    table = [[Text(heading, "bold") for heading in ("case", *columns)]]
    for name in row_names[:TABLE_ROWS]:
        table.append([Text(name), *(_status_cell(results_by_row[name].get(column)) for column in columns)])
    if len(row_names) > TABLE_ROWS:
        table.append([Text(f"... and {len(row_names) - TABLE_ROWS} more"), *(Text() for _ in columns)])
    if is_large_run:
        table += _count_rows(run, columns)
    return table


def _columns_with_results(run: Run) -> list[str]:
    """Return the headings in the order in which the flows and SoCs were asked for."""
    settings = run.manifest.settings
    requested = [settings.item(flow, soc) for flow in run.manifest.flows for soc in settings.socs]
    filled = {_column_of(run, result) for result in run.results}
    return [column for column in requested if column in filled]


def _count_rows(run: Run, columns: Sequence[str]) -> Iterator[_Row]:
    """Yield a row for each status that occurs, with how often it does in each column."""
    counts = Counter((result.status, _column_of(run, result)) for result in run.results)
    for status in Status:
        column_counts = [counts[status, column] for column in columns]
        if any(column_counts):
            yield [styled(status, f"all {status}"), *(Text(str(count)) for count in column_counts)]


def _status_cell(result: Result | None) -> Text:
    if result is None:
        return Text("-")
    return styled(result.status, f"{result.status} {_status_detail(result)}".strip())


def _status_detail(result: Result) -> str:
    """Return the most telling fact to put after a status: the SQNR, a signal, or the stage of a failure."""
    status, sqnr_db = result.status, shown_sqnr(result)
    if sqnr_db is not None:
        if not status.fails and status is not Status.INCONCLUSIVE:
            return "exact" if sqnr_db >= EXACT_DB else f"{round(sqnr_db)} dB"
        if status is Status.MISMATCH and sqnr_db < _PLAINLY_WRONG_DB:
            return f"{round(sqnr_db)} dB"
    if result.signal:
        return result.signal
    return str(result.stage) if status.fails else ""


def _print_accuracy(console: Console, results: Sequence[Result]) -> None:
    """Print the table of each model's accuracy against its float model, if there is any."""
    rows, legend = accuracy_table(results)
    if not rows:
        return
    _print_models_table(console, accuracy_header(results), rows)
    console.print(legend, style="dim")


def _print_answers(console: Console, results: Sequence[Result]) -> None:
    """Print each pretrained model's agreement, and then the first samples on which the answers differ."""
    table = answers.agreement_table(results)
    if table.rows:
        _print_models_table(console, table.header, table.rows)
        console.print(printable(table.legend), style="dim")
    _print_paragraph(console, answers.terminal_lines(results))


def _print_speed(console: Console, results: Sequence[Result]) -> None:
    """Print the table of each model's estimated speed, and the widest gaps between its flows."""
    rows, lines = speed.speed_table(results)
    if rows:
        _print_models_table(console, speed.header(results), rows)
        console.print("\n".join(map(printable, lines)), style="dim")
    gap_lines = [
        f"slow: {gap.slow.id} takes {gap.ratio:.1f} times the cycles of {gap.fast.flow}"
        for gap in gaps_in(results)
    ]
    _print_paragraph(console, gap_lines[:_GAP_LINES])


def _print_models_table(console: Console, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Print a table whose first column names the model. That column is left out if there is only one."""
    has_one_model = len({row[0] for row in rows}) == 1
    first_column = 1 if has_one_model else 0
    table = [[Text(heading, "bold") for heading in header[first_column:]]]
    table += [[Text(printable(cell)) for cell in row[first_column:]] for row in rows]
    _print_table(console, table)


def _print_fallbacks(console: Console, run: Run, results: Sequence[Result]) -> None:
    """Print what was delegated and what was not, for the user's own models or for a run's only case."""
    has_one_case = len({result.case for result in results}) == 1
    models = [result for result in models_among(results) if has_one_case or result.from_own_file]
    lines: list[str] = []
    for result in models:
        column = _column_of(run, result)
        lines += _placement_lines(result, label=column if has_one_case else f"{result.case}, {column}")
    _print_paragraph(console, lines)
    remedies = advice.remedies(models)
    _print_paragraph(console, [f"for {advice.some_of(ops)}: {remedy}" for remedy, ops in remedies.items()])


def _placement_lines(result: Result, label: str) -> Iterator[str]:
    """Yield a line that counts the pair's ops on the backend and on the CPU, and then why each is there."""
    was_lowered = result.artifact_bytes is not None
    if not was_lowered or (result.control and not result.partitions):
        return
    delegated = plural(result.partitions, "partition")
    # A compiled file does not say which ops its partitions hold, so it gets no count of them.
    if result.delegated_ops or not result.partitions:
        delegated = f"{plural(sum(result.delegated_ops.values()), 'op')} delegated in {delegated}"
    yield f"{label}: {delegated}, {sum(result.fallback_ops.values())} on the CPU"

    ops_by_reason: dict[str, list[str]] = defaultdict(list)
    for op in result.fallback_ops:
        ops_by_reason[result.fallback_reasons.get(op, "")].append(op)
    for reason, ops in ops_by_reason.items():
        counted_ops = ", ".join(f"{op} x{result.fallback_ops[op]}" for op in ops)
        yield f"  {counted_ops}: {reason}" if reason else f"  {counted_ops}"
        yield from _place_lines(result, ops)


def _place_lines(result: Result, ops: Sequence[str]) -> Iterator[str]:
    """Yield the first few places in the model where one of these ops stayed on the CPU."""
    places = [node.place for node in result.fallback_nodes if node.op in ops and node.place]
    distinct_places = list(dict.fromkeys(places))
    for place in distinct_places[:_PLACES_SHOWN]:
        yield f"    at {place}"
    if len(distinct_places) > _PLACES_SHOWN:
        yield f"    and in {len(distinct_places) - _PLACES_SHOWN} more places"


def _warning_lines(results: Sequence[Result]) -> list[str]:
    """Return a line for each of the first few distinct warnings, with a pair that has it."""
    ids_by_warning: dict[str, list[str]] = defaultdict(list)
    for result in results:
        for warning in result.warnings:
            ids_by_warning[warning].append(result.id)
    lines = [f"warning: {advice.some_of(ids, 1)}: {warning}" for warning, ids in ids_by_warning.items()]
    if len(lines) <= _WARNING_LINES:
        return lines
    return [*lines[:_WARNING_LINES], f"... and {len(lines) - _WARNING_LINES} more warnings, in the report"]


def _totals(run: Run, unexpected: Sequence[Result]) -> str:
    """Return the line that counts each status, and says where the backend's outputs came from."""
    counts = Counter(result.status for result in run.results)
    line = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status]) or "no results"
    if run.manifest.baseline:
        line += f"; {len(unexpected)} unexpected"
    if any(result.on_device for result in run.results):
        line += " (the outputs came from a device)"
    elif any(result.partitions and result.outputs and not result.control for result in run.results):
        line += " (QNN ran on the HTP simulator)"
    return line


def _next_steps(run: Run, unexpected: Sequence[Result]) -> Iterator[str]:
    """Yield the path of the report, and each command that the user may want next."""
    folder = shlex.quote(str(run.path))
    settings = run.manifest.settings
    failures = [result for result in unexpected if result.status.fails]
    if run.missing:
        yield f"{len(run.missing)} not run. Continue with the same command and: --out {folder} --resume"
    yield f"report: {run.path / 'index.html'}"
    if unexpected:
        yield f"rerun:  {rerun_command(unexpected[0], settings)}"
    if len(failures) > 1:
        yield f"        lowercheck --rerun-failed {folder}"
    if explainable := _first_explainable(run.results):
        yield f"why:    {rerun_command(explainable, settings, 'explain')}"
    # A missed --require is no bug of the toolchain, so triage would have nothing to report.
    has_bugs = any(result.rung != REQUIREMENT and not result.needs_hardware for result in failures)
    if has_bugs or gaps_in(run.results):
        yield f"triage: lowercheck triage {folder}"


def _first_explainable(results: Sequence[Result]) -> Result | None:
    """Return a model that went wrong, and that `explain` can lower and run again."""
    for result in models_among(results):
        was_brought_back = result.on_device and not result.device
        if result.status in _EXPLAINABLE and not was_brought_back and not result.was_compiled:
            return result
    return None
