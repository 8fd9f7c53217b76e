"""A run on the terminal: progress, a line a failure, and the summary. Plain when piped."""

import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn
from rich.table import Column
from rich.text import Text

from suite.baseline import Assessment
from suite.records.result import EXACT_DB, Result, Status
from suite.records.runs import Manifest, Run, rerun_command

_TABLE_ROWS = 40
_WARNING_LINES = 8
_PROGRESS_SECONDS = 20
_COLOURS = {Status.PASS: "green", Status.COMPILED: "green", Status.FALLBACK: "cyan", Status.SKIP: "dim"}


def _styled(status: Status, text: str) -> Text:
    return Text(text, style="bold red" if status.fails else _COLOURS.get(status, "yellow"))


class Display:
    def __init__(self, live: bool) -> None:
        self._live = live
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar: Progress | None = None
        self._running: dict[str, None] = {}
        self._total = self._done = 0
        self._has_baseline = False
        self._first_at = self._printed_at = time.monotonic()

    def begin(self, manifest: Manifest, pending: int, kept: int, jobs: int) -> None:
        if not self._live:
            return
        self._total, self._has_baseline = pending, manifest.baseline is not None
        resumed = f", {kept} already done" if kept else ""
        self.note(
            f"{pending} pair{'s' * (pending != 1)}{resumed} | {manifest.settings.soc} | "
            f"QAIRT {manifest.environment.get('qairt') or 'not found'} | {jobs} job{'s' * (jobs != 1)}"
        )
        if self._console.is_terminal:
            running = Column(no_wrap=True, overflow="ellipsis", ratio=1)
            self._bar = Progress(
                BarColumn(20),
                MofNCompleteColumn(),
                TextColumn("{task.description}", markup=False, table_column=running),
                console=self._console,
                transient=True,
                expand=True,
                refresh_per_second=4,
            )
            self._bar.add_task("starting", total=pending)
            self._bar.start()

    def started(self, pair_id: str) -> None:
        self._running[pair_id] = None
        if self._bar:
            self._bar.update(TaskID(0), completed=self._done, description=self._progress())
        elif self._live and time.monotonic() - self._printed_at > _PROGRESS_SECONDS:
            self._printed_at = time.monotonic()
            self.note(f"[{self._done}/{self._total}] {self._progress()}")

    def finished(self, result: Result, assessment: Assessment) -> None:
        self._running.pop(result.id, None)
        self._done += 1
        if self._done == 1:
            # The warm-up is paid once, so it is no part of the estimate.
            self._first_at = time.monotonic() - result.seconds
        if self._bar:
            self._bar.update(TaskID(0), completed=self._done, description=self._progress())
        if self._live and (assessment.unexpected or self._total <= _TABLE_ROWS):
            where = f" at {result.stage}" if result.status.fails else ""
            notes = [result.message, assessment.reason if self._has_baseline else ""]
            self._console.print(
                f"[{self._done}/{self._total}]",
                _styled(result.status, f"{result.status}{where}"),
                result.id + "".join(f": {_printable(note)}" for note in notes if note),
            )

    def _progress(self) -> str:
        seconds = (time.monotonic() - self._first_at) / max(self._done, 1) * (self._total - self._done)
        estimate = f"about {timedelta(seconds=round(seconds))} left, " if self._done else ""
        return f"{estimate}running {', '.join(self._running)}"

    def note(self, text: str) -> None:
        self._console.print(text)

    def error(self, text: str) -> None:
        print(f"lowercheck: {text}", file=sys.stderr)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None

    def summary(self, run: Run, unexpected: Sequence[Result], baseline_lines: Sequence[str]) -> None:
        results = sorted(run.results, key=lambda result: (result.case, result.dtype))
        flows = [flow for flow in run.manifest.flows if any(result.flow == flow for result in results)]
        if results:
            self._matrix(results, flows, {result.id for result in unexpected})
        if len({result.case for result in results}) == 1:
            for result in results:
                self._lines(_placement(result))
        self._lines(_warnings(results))
        self._lines(f"hint: {hint}" for hint in dict.fromkeys(each.hint for each in unexpected if each.hint))
        self._lines(baseline_lines)

        counts = Counter(result.status for result in results)
        totals = (
            ", ".join(f"{counts[status]} {status}" for status in Status if counts[status]) or "no results"
        )
        on_simulator = any(result.partitions and result.outputs and not result.control for result in results)
        known = f"; {len(unexpected)} unexpected" if run.manifest.baseline else ""
        self.note(f"\n{totals}{known}" + (" (QNN ran on the HTP simulator)" if on_simulator else ""))
        folder = shlex.quote(str(run.path))
        if run.missing:
            self.note(
                f"{len(run.missing)} not run. Continue with the same command and: --out {folder} --resume"
            )
        self.note(f"report: {run.path / 'index.html'}")
        if unexpected:
            self.note(f"rerun:  {rerun_command(unexpected[0], run.manifest.settings)}")
        if sum(result.status.fails for result in unexpected) > 1:
            self.note(f"        lowercheck --rerun-failed {folder}")
        if any(result.status.fails for result in unexpected):
            self.note(f"triage: lowercheck triage {folder}")

    def _matrix(self, results: Sequence[Result], flows: Sequence[str], unexpected: set[str]) -> None:
        rows: dict[str, dict[str, Result]] = {}
        for result in results:
            name = result.case + ("" if result.dtype == "float32" else f" ({result.dtype})")
            rows.setdefault(name, {})[result.flow] = result
        shown = list(rows)
        if len(shown) > _TABLE_ROWS:
            shown = [name for name in rows if any(each.id in unexpected for each in rows[name].values())]
        table = [[Text("case", "bold"), *(Text(flow, "bold") for flow in flows)]]
        table += [
            [Text(name), *(_cell(rows[name].get(flow)) for flow in flows)] for name in shown[:_TABLE_ROWS]
        ]
        if len(rows) > _TABLE_ROWS:
            if len(shown) > _TABLE_ROWS:
                table.append([Text(f"... and {len(shown) - _TABLE_ROWS} more"), *(Text() for _ in flows)])
            counts = Counter((result.status, result.flow) for result in results)
            table += [
                [_styled(status, f"all {status}"), *(Text(str(counts[status, flow])) for flow in flows)]
                for status in Status
                if any(counts[status, flow] for flow in flows)
            ]
        widths = [max(cell.cell_len for cell in column) for column in zip(*table, strict=True)]
        self.note("")
        for row in table:
            for cell, width in zip(row[:-1], widths, strict=False):
                cell.align("left", width)
            self._console.print(Text("  ").join(row))

    def _lines(self, lines: Iterable[str]) -> None:
        if text := "\n".join(map(_printable, lines)):
            self.note("\n" + text)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _cell(result: Result | None) -> Text:
    if result is None:
        return Text("-")
    level = result.sqnr_db
    detail = result.signal or (result.stage if result.status.fails else "")
    if level is not None and result.status is not Status.INCONCLUSIVE and not result.status.fails:
        detail = "exact" if level >= EXACT_DB else f"{level:.0f} dB"
    elif level is not None and result.status is Status.MISMATCH and level < 20:
        detail = f"{level:.0f} dB"
    return _styled(result.status, f"{result.status} {detail}".strip())


def _placement(result: Result) -> list[str]:
    if result.artifact_bytes is None or (result.control and not result.partitions):
        return []
    return [
        f"{result.flow}: {sum(result.delegated_ops.values())} ops delegated in {result.partitions} "
        f"partition{'s' * (result.partitions != 1)}, {sum(result.fallback_ops.values())} on the CPU",
        *(
            f"  {op} x{count}" + (f": {result.fallback_reasons[op]}" if op in result.fallback_reasons else "")
            for op, count in result.fallback_ops.items()
        ),
    ]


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
