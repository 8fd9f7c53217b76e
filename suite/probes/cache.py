"""Remembers the outcomes of probes on disk, so that a command that is run again repeats nothing."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from suite.core.files import write_whole
from suite.flows import flow_named
from suite.probes.target import Probed, full_seconds, limits_for
from suite.records.codec import plain

# Raise this number when a cached outcome would no longer be what the code gives.
_CACHE_FORMAT = 9


class OutcomeCache:
    """A folder with a JSON file for each outcome, named by a digest of everything that decides it.

    An outcome that a limit on time or memory decided is kept apart, since it holds only under that limit.
    """

    def __init__(self, folder: Path, versions: Any) -> None:
        """`versions` describes the toolchain, and is part of every key."""
        self.folder = folder
        self._versions = versions
        # How many outcomes so far were decided by a limit. If the count rises while something is computed,
        # then a limit may have decided that too.
        self.limited_outcomes = 0
        # How many outcomes so far were read from the disk.
        self.reused_outcomes = 0

    def note_limited_outcome(self) -> None:
        self.limited_outcomes += 1

    def model_key(self, probed: Probed) -> str:
        """Return the key of the model and its chosen calls, which flows that treat state alike share."""
        assert probed.case
        case, settings = probed.case, probed.settings
        model = (case.target, case.name, case.dtype, probed.fingerprint, settings.seed, settings.dims)
        keeps_state = flow_named(probed.flow).keeps_state
        calls = (probed.calls, probed.calibration_calls)
        return short_digest(_CACHE_FORMAT, self._versions, model, keeps_state, calls)

    def pair_key(self, kind: str, probed: Probed, *details: Any) -> str:
        """Return the key of one kind of outcome that depends on the flow and the settings too."""
        # Limits do not change what a probe that ended in time gave.
        settings = replace(probed.settings, timeout=None, memory_limit=None, isolation="")
        return short_digest(kind, self.model_key(probed), (probed.flow, settings, probed.rewrites), details)

    def remembered(self, key: str, compute: Callable[[], Any], probed: Probed) -> Any:
        """Return the JSON data that `compute` gave for this key, and call it only if that is not on disk."""
        file = self.folder / f"{key}.json"
        with suppress(OSError, ValueError):
            return self._read(file)

        limits = (limits_for(probed), full_seconds(probed))
        file_under_limits = self.folder / f"{key}-{short_digest(limits)}.json"
        with suppress(OSError, ValueError):
            outcome = self._read(file_under_limits)
            self.note_limited_outcome()
            return outcome

        limited_before = self.limited_outcomes
        outcome = compute()
        hit_a_limit = self.limited_outcomes > limited_before
        write_whole(file_under_limits if hit_a_limit else file, json.dumps(outcome))
        return outcome

    def _read(self, file: Path) -> Any:
        outcome = json.loads(file.read_bytes())
        self.reused_outcomes += 1
        return outcome

    def forget(self, key: str) -> None:
        """Remove what `remembered` has stored for this key, under any limits."""
        for file in self.folder.glob(f"{key}*.json"):
            file.unlink(missing_ok=True)


def short_digest(*parts: Any) -> str:
    """Return a digest of records and plain data that is short enough for a file's name."""
    return hashlib.sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()[:24]
