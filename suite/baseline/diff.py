"""What changed between two sets of results."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from suite.baseline.expect import Kind, compare
from suite.baseline.outcome import Outcome
from suite.core.fingerprints import differing_file
from suite.records.result import Result

# One bit of precision.
DEFAULT_DROP_DB = 6.0
# Past this, a difference is float32's own rounding: an exact match that stops being exact has lost nothing.
_CEILING_DB = 100.0


class Change(StrEnum):
    """In the order that reports list them."""

    BROKE = "broke"
    DIFFERENT = "fails differently"
    LOST_DELEGATION = "lost delegation"
    UNCHECKED = "no longer checked"
    LOST_ACCURACY = "lost accuracy"
    FIXED = "fixed"
    NOT_RUN = "only compiled"
    ADDED_FAILING = "only in the new run, failing"
    ADDED = "only in the new run"
    REMOVED = "only in the old run"

    @property
    def regression(self) -> bool:
        return self in _REGRESSIONS


_REGRESSIONS = frozenset(
    {Change.BROKE, Change.DIFFERENT, Change.LOST_DELEGATION, Change.UNCHECKED, Change.LOST_ACCURACY}
)
_FROM_KIND = {
    Kind.BROKE: Change.BROKE,
    Kind.DIFFERENT: Change.DIFFERENT,
    Kind.LOST_DELEGATION: Change.LOST_DELEGATION,
    Kind.UNCHECKED: Change.UNCHECKED,
    Kind.FIXED: Change.FIXED,
    Kind.NOT_RUN: Change.NOT_RUN,
}


@dataclass(frozen=True, slots=True)
class Difference:
    change: Change
    # The new result, where there is one.
    result: Result
    reason: str


@dataclass(frozen=True)
class Diff:
    compared: int
    differences: list[Difference]
    # Which models changed; and how the SoC, seed and flow options did, where pairs were matched by id alone.
    settings: list[str]

    @property
    def regressions(self) -> int:
        return sum(each.change.regression for each in self.differences)

    def groups(self) -> list[tuple[Change, list[Difference]]]:
        groups = [(change, [each for each in self.differences if each.change is change]) for change in Change]
        return [(change, group) for change, group in groups if group]


def diff(old: Sequence[Result], new: Sequence[Result], drop_db: float = DEFAULT_DROP_DB) -> Diff:
    """Each side has one result a key."""
    before: dict[object, Result] = {result.key: result for result in old}
    after: dict[object, Result] = {result.key: result for result in new}
    if all(len({result.id for result in side}) == len(side) for side in (old, new)):
        # Ids alone then match the pairs, so that one SoC, seed or option can be compared with another.
        before, after = {result.id: result for result in old}, {result.id: result for result in new}

    differences = []
    settings: set[str] = set()
    for key, result in after.items():
        if key not in before:
            change = Change.ADDED_FAILING if result.status.fails else Change.ADDED
            differences.append(Difference(change, result, str(Outcome.of(result))))
            continue
        settings.update(_settings(before[key], result))
        if difference := _difference(before[key], result, drop_db):
            differences.append(difference)
    differences += [
        Difference(Change.REMOVED, result, str(Outcome.of(result)))
        for key, result in before.items()
        if key not in after
    ]
    return Diff(len(before.keys() & after.keys()), differences, sorted(settings))


def _settings(old: Result, new: Result) -> list[str]:
    was, now = (
        {
            "soc": each.soc,
            "seed": each.seed,
            **each.flow_options,
            **{f"require {k}": v for k, v in each.require.items()},
        }
        for each in (old, new)
    )
    changes = [
        f"{name} {was.get(name, 'unset')} -> {now.get(name, 'unset')}"
        for name in {*was, *now}
        if was.get(name) != now.get(name)
    ]
    if new.from_own_file and (file := differing_file(old.files, new.files)):
        targets = " -> ".join(dict.fromkeys([old.target, new.target]))
        changes.append(f"the model {targets} changed: {file} differs")
    return changes


def _difference(old: Result, new: Result, drop_db: float) -> Difference | None:
    assessment = compare(Outcome.of(old), Outcome.of(new))
    # Only with the same placement: an op that moves from the CPU to the backend is meant to lose accuracy.
    still_right = assessment.kind is Kind.EXPECTED and new.status.is_right
    if still_right and (loss := _accuracy_loss(old, new, drop_db)):
        return Difference(Change.LOST_ACCURACY, new, loss)
    change = _FROM_KIND.get(assessment.kind)
    return Difference(change, new, assessment.reason) if change else None


def _accuracy_loss(old: Result, new: Result, drop_db: float) -> str:
    """Output by output, since the worst one would hide a fall in the others."""
    drops = [
        (
            min(was.sqnr_db, _CEILING_DB) - now.sqnr_db,
            f"{now.name}: {was.sqnr_db:.1f} dB -> {now.sqnr_db:.1f} dB",
        )
        for was, now in zip(old.outputs, new.outputs, strict=False)
        if was.sqnr_db is not None and now.sqnr_db is not None
    ]
    drop, text = max(drops, default=(0.0, ""))
    return text if drop >= drop_db else ""
