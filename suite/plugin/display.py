"""Shows a run while it goes on: its progress, and a line for each failure. The text is plain when piped."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn
from rich.table import Column

from suite.baseline import Assessment
from suite.plugin.plan import stage_file
from suite.plugin.summary import TABLE_ROWS, printable, styled
from suite.records.result import Result
from suite.records.runs import Manifest
from suite.report.simulated import simulated_line
from suite.report.text import plural

# Where there is no progress bar, as in a CI log, a line of progress is printed this often.
_PROGRESS_LINE_SECONDS = 15
# A pair that takes less than this has its result soon enough, so its simulation gets no line.
_QUICK_PAIR_SECONDS = 10
_ONLY_TASK = TaskID(0)


class Display:
    """The run's terminal. Unless it is `live`, it prints only notes."""

    def __init__(self, *, live: bool) -> None:
        self._live = live
        self.console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._bar: Progress | None = None
        # When each running pair started, by its item.
        self._running: dict[str, float] = {}
        # The pairs whose simulation has had its line.
        self._simulation_shown: set[str] = set()
        # The folder in which the running pairs keep their stages. `heartbeat` sets it.
        self._scratch = Path()
        # The total is 0 until the cases have been listed.
        self._total = 0
        self._done = 0
        self._has_baseline = False
        self._first_pair_started_at = time.monotonic()
        self._progress_printed_at = time.monotonic()

    def begin(self, manifest: Manifest, pending: int, already_done: int, jobs: int) -> None:
        """Print the run's heading, and on a terminal start the progress bar."""
        if not self._live:
            return
        self._total = pending
        self._has_baseline = manifest.baseline is not None
        pairs = plural(pending, "pair")
        if already_done:
            pairs += f", {already_done} already done"
        qairt = manifest.environment.get("qairt") or "not found"
        settings = manifest.settings
        place = f"{settings.soc} on {settings.device_name}" if settings.device_name else settings.soc
        self.note(f"{pairs} | {place} | QAIRT {qairt} | {plural(jobs, 'job')}")
        if self.console.is_terminal:
            self._start_bar()

    def _start_bar(self) -> None:
        rest_of_line = Column(no_wrap=True, overflow="ellipsis", ratio=1)
        self._bar = Progress(
            BarColumn(20),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False, table_column=rest_of_line),
            console=self.console,
            transient=True,
            expand=True,
            refresh_per_second=4,
        )
        self._bar.add_task("starting", total=self._total)
        self._bar.start()

    @contextmanager
    def heartbeat(self, scratch: Path) -> Iterator[None]:
        """Have a thread keep saying what is going on, however long one step takes, until the block ends."""
        self._scratch = scratch
        block_ended = threading.Event()

        def beat() -> None:
            while self._live and not block_ended.wait(1):
                self._show_simulations()
                self._show_progress()

        threading.Thread(target=beat, daemon=True).start()
        try:
            yield
        finally:
            block_ended.set()

    def _show_simulations(self) -> None:
        """In a short run, print each quantized model's figures while the backend is still at work on it."""
        if self._total > TABLE_ROWS:
            return
        for item, started_at in list(self._running.items()):
            if item in self._simulation_shown or time.monotonic() - started_at < _QUICK_PAIR_SECONDS:
                continue
            if figures := self._progress_of(item).get("simulated"):
                self._simulation_shown.add(item)
                self.note(printable(simulated_line(item, figures)))

    def _show_progress(self) -> None:
        """Update the bar, or else print a line if one is due. This runs in the heartbeat's thread."""
        # Read once, because the main thread may close the bar at any moment.
        bar = self._bar
        if bar:
            bar.update(_ONLY_TASK, description=self._progress_text())
            return
        if time.monotonic() - self._progress_printed_at <= _PROGRESS_LINE_SECONDS:
            return
        if not self._total:
            line = "listing the cases"
        elif self._running:
            line = f"[{self._done}/{self._total}] {self._progress_text()}"
        else:
            return
        self._progress_printed_at = time.monotonic()
        self.note(line)

    def started(self, item: str) -> None:
        self._running[item] = time.monotonic()

    def finished(self, item: str, result: Result, assessment: Assessment) -> None:
        """Count a result, and print its line if it is unexpected or if the run is short."""
        self._running.pop(item, None)
        self._done += 1
        if self._done == 1:
            # The warm-up is paid once, so it is no part of the estimate.
            self._first_pair_started_at = time.monotonic() - result.seconds
        if self._bar:
            self._bar.update(_ONLY_TASK, completed=self._done, description=self._progress_text())
        if self._live and (assessment.unexpected or self._total <= TABLE_ROWS):
            self._print_result(item, result, assessment)

    def _print_result(self, item: str, result: Result, assessment: Assessment) -> None:
        """Print a line such as "[3/8] crash at run test_x_qnn_float32: killed by SIGFPE"."""
        outcome = f"{result.status} at {result.stage}" if result.status.fails else str(result.status)
        notes = [result.message]
        if self._has_baseline:
            # The baseline's reason would otherwise repeat the message.
            notes.append(assessment.reason_beside(result))
        details = ": ".join([item, *(printable(note) for note in notes if note)])
        self.console.print(f"[{self._done}/{self._total}]", styled(result.status, outcome), details)

    def _progress_text(self) -> str:
        """Return the estimated time that is left, and what each running pair is doing."""
        # Copied, because the main thread changes the dict while the heartbeat's thread reads it.
        running = list(self._running.items())
        text = "running " + ", ".join(self._activity_of(item, started_at) for item, started_at in running)
        if not self._done:
            return text
        seconds_for_each_pair = (time.monotonic() - self._first_pair_started_at) / self._done
        seconds_left = round(seconds_for_each_pair * (self._total - self._done))
        return f"about {timedelta(seconds=seconds_left)} left, {text}"

    def _activity_of(self, item: str, started_at: float) -> str:
        stage = self._progress_of(item).get("stage", "starting")
        return f"{item} ({stage}, {time.monotonic() - started_at:.0f} s)"

    def _progress_of(self, item: str) -> dict[str, Any]:
        """Return what a pair's child last wrote of itself, or nothing if that is missing or half written."""
        with suppress(OSError, ValueError):
            return json.loads(stage_file(self._scratch, item).read_bytes())
        return {}

    def note(self, text: str) -> None:
        self.console.print(text)

    def close(self) -> None:
        """Stop showing progress, and remove the bar."""
        self._live = False
        if self._bar:
            self._bar.stop()
            self._bar = None
