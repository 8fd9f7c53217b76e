"""Keeps the runs of whole pairs in the user's cache, where a later `explain` or `tune` finds them.

A run is filed under all that decides it: the exported model with its weights and samples, the settings, and
the stamp of the code. So a changed model or toolchain is simply not found.
"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs
import psutil

from suite.core import machine
from suite.core.files import write_whole
from suite.flows import flow_named
from suite.pair.execute import Record
from suite.pair.spec import PairRequest, options_for
from suite.probes.cache import short_digest
from suite.probes.children import was_stopped_by_a_limit
from suite.probes.outcome import ProbeResult
from suite.records.codec import decode, plain
from suite.records.identity import ExportedIdentity
from suite.records.result import Result, Status
from suite.toolchain.stamp import CodeStamp, code_stamp

# A run of more pairs than this is a sweep, which shares nothing.
MOST_SHARED_PAIRS = 64
_MOST_FILES = 256


@dataclass(frozen=True, kw_only=True)
class SharedRun:
    """A run of a whole pair, which has not been held to any bar on speed."""

    run: ProbeResult
    # The command that made it, such as "run", and when, in seconds since the epoch.
    command: str
    made_at: float

    @property
    def origin(self) -> str:
        """Say who made the run and when, as in "`run` made at 14:03 on 2 March"."""
        return f"`{self.command}` made at {time.strftime('%H:%M on %-d %B', time.localtime(self.made_at))}"


class SharedRuns:
    """One command's access to the shared runs. A cache that cannot be read or written only costs time."""

    def __init__(self, command: str, folder: Path | None = None) -> None:
        self._command = command
        self._folder = folder or platformdirs.user_cache_path("lowercheck") / "runs"
        self._stamps: dict[str, CodeStamp] = {}

    def stamp(self, flow: str) -> CodeStamp:
        """Return the state of the code, as this command first found it."""
        # The built-in flows of one class run the same code.
        defined_in = type(flow_named(flow)).__module__
        if defined_in not in self._stamps:
            self._stamps[defined_in] = code_stamp(flow)
        return self._stamps[defined_in]

    def find(
        self, request: PairRequest, identity: ExportedIdentity, files: Mapping[str, str], *, or_unbarred: bool
    ) -> SharedRun | None:
        """Return an earlier run of this very pair. With `or_unbarred`, it may have had no --require."""
        key = self._key(request, identity, files)
        candidates = [self._file(key, request.settings.accuracy_bars)]
        if or_unbarred:
            candidates.append(self._file(key, {}))
        for file in candidates:
            with suppress(OSError, ValueError):
                shared = decode(SharedRun, json.loads(file.read_bytes()))
                if not _fits_limits(shared.run.result, request):
                    continue
                # The same model may have been named by another path.
                result = replace(shared.run.result, target=request.pair.case.target)
                return replace(shared, run=replace(shared.run, result=result))
        return None

    def add(self, request: PairRequest, record: Record) -> None:
        """Share a run in place of any earlier one. If the pair alone may not have decided it, share none."""
        result = record.result_before_speed_bars or record.result
        if record.identity is None or request.settings.device_outputs or request.settings.device:
            return
        if was_stopped_by_a_limit(result, request.seconds) or result.status in (Status.SKIP, Status.INVALID):
            self.withdraw(request, record)
            return
        if self.stamp(request.pair.flow).changed_at > psutil.Process().create_time():
            # The warm parent may have imported the code before it was changed.
            return
        run = replace(ProbeResult.of(record), result=result)
        shared = SharedRun(run=run, command=self._command, made_at=time.time())
        with suppress(OSError):
            # A result holds the names of the user's layers, and some of their samples.
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            key = self._key(request, record.identity, result.files)
            write_whole(self._file(key, request.settings.accuracy_bars), json.dumps(plain(shared)))
            self._remove_the_oldest()

    def withdraw(self, request: PairRequest, record: Record) -> None:
        """Remove the earlier runs of a pair, which this later run of it has put in doubt."""
        if record.identity is None:
            return
        key = self._key(request, record.identity, record.result.files)
        with suppress(OSError):
            for file in self._folder.glob(f"{key}-*.json"):
                file.unlink(missing_ok=True)

    def _key(self, request: PairRequest, identity: ExportedIdentity, files: Mapping[str, str]) -> str:
        """Digest all that decides a run, apart from its --require. Files count by content, not by path."""
        case, flow, settings = request.pair.case, request.pair.flow, request.settings
        options = {name: identity.options.get(f"--{name.replace('_', '-')}") for name in settings.paths}
        # `find` holds a run to the present limits, and the estimate comes after a run's verdict.
        deciding_settings = replace(
            settings,
            flow_options=options_for(flow_named(flow), settings),
            require={},
            estimate=None,
            timeout=None,
            memory_limit=None,
            all_samples=False,
        )
        return short_digest(
            self.stamp(flow).digest,
            (request.pair.id, case.compile_only, case.tags),
            plain(deciding_settings) | options,
            replace(identity, options={}),
            sorted(set(files.values()).difference(identity.options.values())),
        )

    def _file(self, key: str, bars: Mapping[str, float]) -> Path:
        return self._folder / f"{key}-{short_digest(bars)}.json"

    def _remove_the_oldest(self) -> None:
        by_age = sorted(self._folder.glob("*.json"), key=lambda file: file.stat().st_mtime)
        for file in by_age[:-_MOST_FILES]:
            file.unlink(missing_ok=True)


def _fits_limits(result: Result, request: PairRequest) -> bool:
    """Tell whether an earlier run would also have ended within this request's time and memory."""
    memory_mb = request.settings.memory_limit or machine.default_memory_limit_mb()
    return result.seconds < request.seconds and result.peak_rss_mb <= memory_mb
