"""Finds what changed between two sets of results."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from suite.baseline.cycles import cycles_of
from suite.baseline.expect import Kind, change_of_speed, compare
from suite.baseline.outcome import Outcome
from suite.core.fingerprints import differing_file
from suite.records.result import Result

# One bit of precision is worth 6 dB.
DEFAULT_DROP_DB = 6.0
# Above this SQNR the error is float32's own rounding: an exact match that stops being exact has lost nothing.
_CEILING_DB = 100.0


class Change(StrEnum):
    """Says how a pair differs between two runs. Reports list the changes in this order."""

    BROKE = "broke"
    DIFFERENT = "fails differently"
    LOST_DELEGATION = "lost delegation"
    UNCHECKED = "no longer checked"
    LOST_ACCURACY = "lost accuracy"
    SLOWER = "slower"
    FIXED = "fixed"
    # Only where a device is compared with the simulator, or with another device.
    MORE_ACCURATE = "more accurate"
    FASTER = "faster"
    NOT_RUN = "only compiled"
    ADDED_FAILING = "only in the new run, failing"
    ADDED = "only in the new run"
    REMOVED = "only in the old run"

    @property
    def is_regression(self) -> bool:
        return self in _REGRESSIONS


_REGRESSIONS = frozenset(
    {
        Change.BROKE,
        Change.DIFFERENT,
        Change.LOST_DELEGATION,
        Change.UNCHECKED,
        Change.LOST_ACCURACY,
        Change.SLOWER,
    }
)
# A kind that is not listed here, such as a known failure, is no change.
_CHANGE_OF_KIND = {
    Kind.BROKE: Change.BROKE,
    Kind.DIFFERENT: Change.DIFFERENT,
    Kind.LOST_DELEGATION: Change.LOST_DELEGATION,
    Kind.UNCHECKED: Change.UNCHECKED,
    Kind.SLOWER: Change.SLOWER,
    Kind.FIXED: Change.FIXED,
    Kind.FASTER: Change.FASTER,
    Kind.NOT_RUN: Change.NOT_RUN,
}


@dataclass(frozen=True, slots=True)
class Difference:
    """Describes how one pair changed."""

    change: Change
    # The new result, or the old one if the pair is only in the old run.
    result: Result
    reason: str
    # What `reason` says apart from the new result's outcome, or None if it does not give that outcome.
    background: str | None = None


@dataclass(frozen=True)
class Diff:
    """Holds every difference between two sets of results."""

    # The number of pairs that both sides have.
    compared: int
    differences: list[Difference]
    # A line for each model, SoC, seed, flow option or requirement that differs between matched pairs.
    settings: list[str]

    @property
    def regressions(self) -> int:
        return sum(difference.change.is_regression for difference in self.differences)

    def groups(self) -> list[tuple[Change, list[Difference]]]:
        """Return each change that occurred with its differences, in the order of `Change`."""
        by_change: dict[Change, list[Difference]] = {change: [] for change in Change}
        for difference in self.differences:
            by_change[difference.change].append(difference)
        return [(change, group) for change, group in by_change.items() if group]


def diff(old: Sequence[Result], new: Sequence[Result], drop_db: float = DEFAULT_DROP_DB) -> Diff:
    """Compare two sets of results, each of which has at most one result for a key.

    A pair that is still right has lost accuracy if the SQNR of an output fell by `drop_db` or more.
    """
    old_by_key, new_by_key = _index_for_matching(old, new)
    differences = []
    changed_settings: set[str] = set()
    for key, result in new_by_key.items():
        if key not in old_by_key:
            change = Change.ADDED_FAILING if result.status.fails else Change.ADDED
            differences.append(Difference(change, result, str(Outcome.of(result)), background=""))
            continue
        changed_settings.update(_changed_settings(old_by_key[key], result))
        if difference := _difference(old_by_key[key], result, drop_db):
            differences.append(difference)
    for key, result in old_by_key.items():
        if key not in new_by_key:
            differences.append(Difference(Change.REMOVED, result, str(Outcome.of(result))))
    return Diff(len(old_by_key.keys() & new_by_key.keys()), differences, sorted(changed_settings))


def _index_for_matching(
    old: Sequence[Result], new: Sequence[Result]
) -> tuple[dict[Hashable, Result], dict[Hashable, Result]]:
    """Index both sides by what matches an old result with a new one.

    Where no id is repeated the id is enough, so that one SoC, seed or option can be compared with another.
    Likewise, where each side is from one machine, a device's result is matched with the simulator's.
    """
    old_by_id: dict[Hashable, Result] = {result.id: result for result in old}
    new_by_id: dict[Hashable, Result] = {result.id: result for result in new}
    if len(old_by_id) == len(old) and len(new_by_id) == len(new):
        return old_by_id, new_by_id
    if all(len({result.device for result in side}) <= 1 for side in (old, new)):
        return _by_key_without_device(old), _by_key_without_device(new)
    return {result.key: result for result in old}, {result.key: result for result in new}


def _by_key_without_device(results: Sequence[Result]) -> dict[Hashable, Result]:
    return {replace(result, device="").key: result for result in results}


def _changed_settings(old: Result, new: Result) -> list[str]:
    """Return a line for each setting that differs between two results, and one if the model does."""
    was, now = _settings_of(old), _settings_of(new)
    changes = [
        f"{name} {was.get(name, 'unset')} -> {now.get(name, 'unset')}"
        for name in {*was, *now}
        if was.get(name) != now.get(name)
    ]
    if new.from_own_file and (file := differing_file(old.files, new.files)):
        targets = new.target if old.target == new.target else f"{old.target} -> {new.target}"
        changes.append(f"the model {targets} changed: {file} differs")
    return changes


def _settings_of(result: Result) -> dict[str, object]:
    requirements = {f"require {metric}": bound for metric, bound in result.require.items()}
    device = result.device or "none"
    return {"soc": result.soc, "seed": result.seed, "device": device, **result.flow_options, **requirements}


def _difference(old: Result, new: Result, drop_db: float) -> Difference | None:
    """Return how a pair that is in both runs changed, or None if it did not."""
    assessment = compare(Outcome.of(old), Outcome.of(new))
    # EXPECTED implies the same placement. An op that moves from the CPU to the backend may lose accuracy.
    is_still_right = assessment.kind is Kind.EXPECTED and new.status.is_right
    if is_still_right and (loss := _change_of_accuracy(old, new, drop_db)):
        return Difference(Change.LOST_ACCURACY, new, loss)
    # Two machines disagree whichever of them is the better one.
    if is_still_right and old.device != new.device and (gain := _change_of_accuracy(old, new, -drop_db)):
        return Difference(Change.MORE_ACCURATE, new, gain)
    if not assessment.unexpected:
        assessment = change_of_speed(Outcome.of(old), cycles_of(old), new) or assessment
    if assessment.kind not in _CHANGE_OF_KIND:
        return None
    return Difference(_CHANGE_OF_KIND[assessment.kind], new, assessment.reason, assessment.background)


def _change_of_accuracy(old: Result, new: Result, drop_db: float) -> str:
    """Describe the output whose SQNR fell most, if it fell by `drop_db` or more. Otherwise return "".

    A negative `drop_db` asks for the largest rise instead.
    """
    # Every output is compared, since the worst output's SQNR would hide a fall in the others.
    falls = []
    for was, now in zip(old.outputs, new.outputs, strict=False):
        if was.sqnr_db is not None and now.sqnr_db is not None:
            higher, lower = (was.sqnr_db, now.sqnr_db) if drop_db > 0 else (now.sqnr_db, was.sqnr_db)
            fall_db = min(higher, _CEILING_DB) - lower
            falls.append((fall_db, f"{now.name}: {was.sqnr_db:.1f} dB -> {now.sqnr_db:.1f} dB"))
    largest_fall_db, description = max(falls, default=(0.0, ""))
    return description if largest_fall_db >= abs(drop_db) else ""
