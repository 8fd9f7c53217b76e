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
    changed_options = _differing_parts(result.contents, option_digests(settings.paths))
    return changed_options[0] if changed_options else None


def was_built(result: Result) -> bool:
    """Say whether the result has the digests of a model that the user's own code built."""
    return "weights" in result.contents


def changed_part(result: Result, case: CaseRef, settings: Settings, discovery: Discovery) -> str | None:
    """Build the user's case again, and return the first of its parts that has changed, such as "weights"."""
    if not was_built(result):
        return None

    def digests_of_new_build() -> Mapping[str, str]:
        return discovery.ask("suite.sources.jobs:send_contents", (case, settings), case.target)["contents"]

    # A case that no longer builds gives nothing to compare, and its files have been checked.
    with suppress(CannotLoad):
        digests = digests_of_new_build()
        if changed_parts := _differing_parts(result.contents, digests):
            # A part that the case draws anew each time, without the seed, could never match a record.
            unseeded_parts = _differing_parts(digests, digests_of_new_build())
            return next((part for part in changed_parts if part not in unseeded_parts), None)
    return None


def _differing_parts(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return the parts that have a digest in both mappings, and not the same one."""
    return [part for part, digest in now.items() if part in before and before[part] != digest]
