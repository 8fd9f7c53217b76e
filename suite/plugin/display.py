"""A run on the terminal: progress, a line a failure, and the summary. Plain when piped."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn
from rich.table import Column

from suite.baseline import Assessment
from suite.baseline.expect import without_outcome
from suite.plugin.summary import TABLE_ROWS, printable, styled
from suite.records.result import Result
from suite.records.runs import Manifest

_PROGRESS_SECONDS = 15


class Display:
    def __init__(self, live: bool) -> None:
        self._live = live
        self.console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar: Progress | None = None
        self._running: dict[str, float] = {}
        self._stage_file: Callable[[str], Path] = Path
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
        if self.console.is_terminal:
            running = Column(no_wrap=True, overflow="ellipsis", ratio=1)
            self._bar = Progress(
                BarColumn(20),
                MofNCompleteColumn(),
                TextColumn("{task.description}", markup=False, table_column=running),
                console=self.console,
                transient=True,
                expand=True,
                refresh_per_second=4,
            )
            self._bar.add_task("starting", total=pending)
            self._bar.start()

    @contextmanager
    def heartbeat(self, stage_file: Callable[[str], Path]) -> Iterator[None]:
        """Keeps saying what is going on, however long one step takes."""
        self._stage_file, stop = stage_file, threading.Event()

        def beat() -> None:
            while self._live and not stop.wait(1):
                if bar := self._bar:
                    bar.update(TaskID(0), description=self._progress())
                elif time.monotonic() - self._printed_at > _PROGRESS_SECONDS and (
                    self._running or not self._total
                ):
                    self._printed_at = time.monotonic()
                    self.note(
                        f"[{self._done}/{self._total}] {self._progress()}"
                        if self._total
                        else "listing the cases"
                    )

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def started(self, item: str) -> None:
        self._running[item] = time.monotonic()

    def finished(self, item: str, result: Result, assessment: Assessment) -> None:
        self._running.pop(item, None)
        self._done += 1
        if self._done == 1:
            # The warm-up is paid once, so it is no part of the estimate.
            self._first_at = time.monotonic() - result.seconds
        if self._bar:
            self._bar.update(TaskID(0), completed=self._done, description=self._progress())
        if self._live and (assessment.unexpected or self._total <= TABLE_ROWS):
            where = f" at {result.stage}" if result.status.fails else ""
            reason = without_outcome(assessment.reason, result) if result.message else assessment.reason
            notes = [result.message, reason if self._has_baseline else ""]
            self.console.print(
                f"[{self._done}/{self._total}]",
                styled(result.status, f"{result.status}{where}"),
                item + "".join(f": {printable(note)}" for note in notes if note),
            )

    def _progress(self) -> str:
        seconds = (time.monotonic() - self._first_at) / max(self._done, 1) * (self._total - self._done)
        estimate = f"about {timedelta(seconds=round(seconds))} left, " if self._done else ""
        return f"{estimate}running {', '.join(map(self._state, list(self._running.items())))}"

    def _state(self, running: tuple[str, float]) -> str:
        item, since = running
        stage = ""
        with suppress(OSError):
            stage = self._stage_file(item).read_text()
        return f"{item} ({stage or 'starting'}, {time.monotonic() - since:.0f} s)"

    def note(self, text: str) -> None:
        self.console.print(text)

    def error(self, text: str) -> None:
        print(f"lowercheck: {text}", file=sys.stderr)

    def close(self) -> None:
        self._live = False
        if self._bar:
            self._bar.stop()
            self._bar = None
