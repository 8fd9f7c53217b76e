"""Corrects the published findings by what a review of each draft has shown.

Triage varies one thing at a time, so the trigger that it names may be only part of the truth, and an owner
that it infers may be wrong. `reviews.toml` holds the corrections, by the finding's name. They apply to the
published findings only: a user's failure of the same ops gets the same name, and may be another fault.
"""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from suite.flows.framework import Owner
from suite.records.codec import decode
from suite.records.findings import FindingRecord
from suite.triage.finding import Finding
from suite.triage.merge import with_forms
from suite.triage.root_cause import RootCause, RootKind, RootPlace
from suite.triage.rules import Attribution

EXPERIMENTS_FILE = Path(__file__).with_name("experiments.py")


@dataclass(frozen=True, kw_only=True)
class Review:
    """What a review changes in one finding. Each text is Markdown, and an empty field changes nothing."""

    # The failing model with its trigger, as the title is to start.
    subject: str = ""
    # The likely cause, in sentences. It comes from reading, and so does not count as a root.
    cause: str = ""
    owner: str = ""
    # Whether the root or the suspect that triage names is wrong.
    rejects_root: bool = False
    # A root that further runs show, as a phrase, and those runs in words.
    root: str = ""
    evidence: str = ""
    # Those runs as cases of `experiments.py`, which a test repeats.
    flow: str = ""
    fails: Sequence[str] = ()
    passes: Sequence[str] = ()
    # The finding that one fix would close together with this one, and into which this one is merged.
    same_as: str = ""


@cache
def reviews() -> dict[str, Review]:
    """Return each review, by the name of its finding."""
    return decode(dict[str, Review], tomllib.loads(Path(__file__).with_name("reviews.toml").read_text()))


def correct(finding: Finding) -> None:
    """Apply a finding's review, if it has one, before its draft is written."""
    review = reviews().get(finding.folder)
    if review is None:
        return
    finding.reviewed_subject, finding.reviewed_cause = review.subject, review.cause
    owner = finding.owner
    if review.owner not in ("", owner.name) or review.rejects_root or review.root:
        reason = "The root is in its code." if review.root else "That follows from the likely cause."
        owner = Owner(review.owner or owner.name, reason)
        # What triage would merge the finding by goes too, since that came from the same mistake.
        finding.attribution = Attribution(owner, _root_of(review))
    elif review.same_as:
        finding.attribution = Attribution(owner)


def _root_of(review: Review) -> RootCause | None:
    if not review.root:
        return None
    place = RootPlace(part=review.root)
    return RootCause(kind=RootKind.DESCRIBED_PART, place=place, evidence=review.evidence)


def merged_as_reviewed(records: Sequence[FindingRecord]) -> list[FindingRecord]:
    """Merge each finding whose review names another into that one."""
    by_name = {record.dir: record for record in records}
    for name, review in reviews().items():
        if name in by_name and review.same_as in by_name:
            by_name[review.same_as] = with_forms(by_name[review.same_as], by_name.pop(name).forms)
    return list(by_name.values())


def is_merged_by_review(name: str) -> bool:
    return bool(reviews().get(name, Review()).same_as)
