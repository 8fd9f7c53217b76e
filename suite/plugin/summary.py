"""What the terminal shows when a run has ended."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from suite.records.result import EXACT_DB, REQUIREMENT, Result, Status
from suite.records.runs import Run, rerun_command
from suite.report import advice
from suite.report.accuracy import HEADER, accuracy_table, doubts, models_among

TABLE_ROWS = 40
_WARNING_LINES = 8
_PLACES_SHOWN = 2
_COLOURS = {Status.PASS: "green", Status.COMPILED: "green", Status.FALLBACK: "cyan", Status.SKIP: "dim"}


def styled(status: Status, text: str) -> Text:
    return Text(text, style="bold red" if status.fails else _COLOURS.get(status, "yellow"))


def show_summary(
    console: Console, run: Run, unexpected: Sequence[Result], baseline_lines: Sequence[str]
) -> None:
    results = sorted(run.results, key=lambda result: (result.case, result.dtype))

    def paragraph(lines: Iterable[str]) -> None:
        if text := "\n".join(map(printable, lines)):
            console.print("\n" + text)

    if results:
        _show_table(console, _matrix(run, results, unexpected))
    rows, legend = accuracy_table(results)
    if rows:
        # One model needs no column.
        first = len({row[0] for row in rows}) == 1
        header = [Text(each, "bold") for each in HEADER[first:]]
        _show_table(console, [header, *([Text(printable(cell)) for cell in row[first:]] for row in rows)])
        console.print(legend, style="dim")
    one_case = len({result.case for result in results}) == 1
    shown = [result for result in models_among(results) if one_case or result.from_own_file]
    paragraph(line for result in shown for line in _placement(result, _column(run, result), one_case))
    paragraph(f"for {advice.some_of(ops)}: {remedy}" for remedy, ops in advice.remedies(shown).items())
    paragraph(_warnings(results))
    paragraph(f"hint: {hint}" for hint in advice.hints(unexpected))
    paragraph(baseline_lines)

    counts = Counter(result.status for result in results)
    totals = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status]) or "no results"
    totals += f"; {len(unexpected)} unexpected" * bool(run.manifest.baseline)
    if any(result.on_device for result in results):
        totals += " (the outputs came from a device)"
    elif any(result.partitions and result.outputs and not result.control for result in results):
        totals += " (QNN ran on the HTP simulator)"
    console.print()
    if doubt := doubts(results):
        console.print(f"{doubt}.", style="bold yellow")
    console.print("\n".join([totals, *_next_steps(run, unexpected)]))


def _next_steps(run: Run, unexpected: Sequence[Result]) -> Iterator[str]:
    folder = shlex.quote(str(run.path))
    if run.missing:
        yield f"{len(run.missing)} not run. Continue with the same command and: --out {folder} --resume"
    yield f"report: {run.path / 'index.html'}"
    if unexpected:
        yield f"rerun:  {rerun_command(unexpected[0], run.manifest.settings)}"
    if sum(result.status.fails for result in unexpected) > 1:
        yield f"        lowercheck --rerun-failed {folder}"
    doubtful = {Status.MISMATCH, Status.INCONCLUSIVE, Status.ERROR, Status.CRASH}
    models = [each for each in models_among(run.results) if not (each.on_device or each.was_compiled)]
    if first := next((each for each in models if each.status in doubtful), None):
        yield f"why:    {rerun_command(first, run.manifest.settings, 'explain')}"
    if any(result.status.fails and result.rung != REQUIREMENT for result in unexpected):
        yield f"triage: lowercheck triage {folder}"


def _column(run: Run, result: Result) -> str:
    return run.manifest.settings.item(result.flow, result.soc)


def _matrix(run: Run, results: Sequence[Result], unexpected: Sequence[Result]) -> list[list[Text]]:
    rows: dict[str, dict[str, Result]] = {}
    for result in results:
        name = result.case + ("" if result.dtype == "float32" else f" ({result.dtype})")
        rows.setdefault(name, {})[_column(run, result)] = result
    settings, counts = run.manifest.settings, Counter((each.status, _column(run, each)) for each in results)
    columns = [settings.item(flow, soc) for flow in run.manifest.flows for soc in settings.socs]
    columns = [column for column in columns if any(counts[status, column] for status in Status)]
    shown, failing = list(rows), {result.id for result in unexpected}
    if len(shown) > TABLE_ROWS:
        shown = [name for name in rows if any(each.id in failing for each in rows[name].values())]
    table = [[Text(each, "bold") for each in ("case", *columns)]]
    table += [[Text(name), *(_cell(rows[name].get(each)) for each in columns)] for name in shown[:TABLE_ROWS]]
    if len(shown) > TABLE_ROWS:
        table.append([Text(f"... and {len(shown) - TABLE_ROWS} more"), *(Text() for _ in columns)])
    if len(rows) > TABLE_ROWS:
        table += [
            [styled(status, f"all {status}"), *(Text(str(counts[status, each])) for each in columns)]
            for status in Status
            if any(counts[status, each] for each in columns)
        ]
    return table


def _show_table(console: Console, table: Sequence[Sequence[Text]]) -> None:
    widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
    console.print()
    for row in table:
        for cell, width in zip(row[:-1], widths, strict=False):
            cell.align("left", width)
        console.print(Text("  ").join(row))


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _cell(result: Result | None) -> Text:
    if result is None:
        return Text("-")
    level = result.sqnr_db
    detail = result.signal or (result.stage if result.status.fails else "")
    if level is not None and result.status is not Status.INCONCLUSIVE and not result.status.fails:
        detail = "exact" if level >= EXACT_DB else f"{round(level)} dB"
    elif level is not None and result.status is Status.MISMATCH and level < 20:
        detail = f"{round(level)} dB"
    return styled(result.status, f"{result.status} {detail}".strip())


def _placement(result: Result, column: str, one_case: bool) -> Iterator[str]:
    if result.artifact_bytes is None or (result.control and not result.partitions):
        return
    # A compiled file does not say which ops its partitions hold.
    ops = f"{sum(result.delegated_ops.values())} ops delegated in " * bool(
        result.delegated_ops or not result.partitions
    )
    yield (
        f"{f'{result.case}, ' * (not one_case)}{column}: {ops}{result.partitions} "
        f"partition{'s' * (result.partitions != 1)}, {sum(result.fallback_ops.values())} on the CPU"
    )
    ops_by_reason: dict[str, list[str]] = {}
    for op in result.fallback_ops:
        ops_by_reason.setdefault(result.fallback_reasons.get(op, ""), []).append(op)
    for reason, alike in ops_by_reason.items():
        counted = ", ".join(f"{op} x{result.fallback_ops[op]}" for op in alike)
        yield f"  {counted}: {reason}" if reason else f"  {counted}"
        nodes = [node for node in result.fallback_nodes if node.op in alike]
        places = list(dict.fromkeys(filter(None, (node.place for node in nodes))))
        yield from (f"    at {place}" for place in places[:_PLACES_SHOWN])
        if len(places) > _PLACES_SHOWN:
            yield f"    and in {len(places) - _PLACES_SHOWN} more places"


def _warnings(results: Sequence[Result]) -> list[str]:
    holders: dict[str, list[str]] = {}
    for result in results:
        for warning in result.warnings:
            holders.setdefault(warning, []).append(result.id)
    lines = [
        f"warning: {ids[0]}{f' and {len(ids) - 1} more' if len(ids) > 1 else ''}: {warning}"
        for warning, ids in holders.items()
    ]
    more = len(lines) - _WARNING_LINES
    return lines[:_WARNING_LINES] + ([f"... and {more} more warnings, in the report"] if more > 0 else [])
