"""Finds out whether the model behind a recorded result is still the one that its target gives."""

from collections.abc import Mapping
from contextlib import suppress

from suite.core.errors import CannotLoad
from suite.core.fingerprints import option_digests
from suite.planning.discovery import Discovery
from suite.records.result import Result
from suite.records.runs import Settings
from suite.sources import CaseRef


def changed_option(result: Result, settings: Settings) -> str | None:
    """Return the first option whose file is not the one that the result was made with."""
    return next(iter(_differing(result.contents, option_digests(settings.paths))), None)


def was_built(result: Result) -> bool:
    """Whether the result has the digests of a model that the user's own code built."""
    return "weights" in result.contents


def changed_part(result: Result, case: CaseRef, settings: Settings, discovery: Discovery) -> str | None:
    """Build the user's case again, and return the first of its parts that has changed, such as "weights"."""
    if not was_built(result):
        return None

    def build() -> Mapping[str, str]:
        return discovery.ask("suite.sources.jobs:send_contents", (case, settings), case.target)["contents"]

    # A case that no longer builds gives nothing to compare, and its files have been checked.
    with suppress(CannotLoad):
        contents = build()
        if changed := _differing(result.contents, contents):
            # A part that the case draws anew each time, without the seed, could never match a record.
            unsteady = _differing(contents, build())
            return next((part for part in changed if part not in unsteady), None)
    return None


def _differing(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    return [part for part, digest in now.items() if before.get(part, digest) != digest]
