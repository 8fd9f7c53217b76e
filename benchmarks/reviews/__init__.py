"""Corrects the published findings by what a review of each draft has shown.

Triage varies one thing at a time, so the trigger that it names may be only part of the truth, and an owner
that it infers may be wrong. `reviews.toml` holds the corrections, by the finding's name. They apply to the
published findings only: a user's failure of the same ops gets the same name, and may be another fault.
"""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
class FindingReview:
    """What a review changes in one finding. Each text is Markdown, and an empty field changes nothing."""

    # The failing model with its trigger, as the title is to start.
    subject: str = ""
    # The likely cause, in sentences. It comes from reading, and so does not count as a root.
    cause: str = ""
    # Another owner than triage's. That also rejects triage's root.
    owner: str = ""
    # Whether the root or the suspect that triage names is wrong.
    rejects_root: bool = False
    # The root as a phrase. With `evidence`, further runs show it. Without, it rewords triage's own.
    root: str = ""
    evidence: str = ""
    # The further runs as cases of `experiments.py`, which a test repeats.
    flow: str = ""
    fails: Sequence[str] = ()
    passes: Sequence[str] = ()
    # The workaround in words that fit the draft's model, where the rewrite's general example does not.
    workaround: str = ""
    # The finding that one fix would close together with this one, and into which this one is merged.
    # A merged finding is not drafted again, so a later change to its review has no effect.
    same_as: str = ""


@cache
def reviews() -> dict[str, FindingReview]:
    """Return each review, by the name of its finding."""
    return decode(
        dict[str, FindingReview], tomllib.loads(Path(__file__).with_name("reviews.toml").read_text())
    )


def _review_of(name: str) -> FindingReview:
    return reviews().get(name, FindingReview())


def correct(finding: Finding) -> None:
    """Apply a finding's review, if it has one, before its draft is written."""
    review = reviews().get(finding.folder)
    if review is None:
        return
    finding.reviewed_subject, finding.reviewed_cause = review.subject, review.cause
    finding.attribution = _attribution(finding, review)


def _attribution(finding: Finding, review: FindingReview) -> Attribution:
    """Return a finding's owner and root as its review has them."""
    if review.root and not review.evidence:
        assert finding.root, f"triage finds no root for {finding.folder}, so its review needs `evidence`"
        assert not review.owner, f"another owner for {finding.folder} needs `evidence` for its root"
        evidence = f"{finding.root.evidence} What exactly goes wrong there comes from reading."
        return replace(finding.attribution, root=_root(review.root, evidence))
    owner = review.owner or finding.owner.name
    if review.root:
        return Attribution(Owner(owner, "The root is in its code."), _root(review.root, review.evidence))
    # What triage would merge the finding by goes too, since that came from the same mistake.
    if review.rejects_root or owner != finding.owner.name:
        return Attribution(Owner(owner, "That follows from the likely cause."))
    return Attribution(finding.owner) if review.same_as else finding.attribution


def _root(phrase: str, evidence: str) -> RootCause:
    return RootCause(kind=RootKind.DESCRIBED_PART, place=RootPlace(part=phrase), evidence=evidence)


def with_reviewed_workaround(record: FindingRecord) -> FindingRecord:
    """Return a finding with its workaround as its review words it."""
    return replace(record, workaround=_review_of(record.dir).workaround or record.workaround)


def merged_as_reviewed(records: Sequence[FindingRecord]) -> list[FindingRecord]:
    """Merge each finding whose review names another into that one."""
    by_name = {record.dir: record for record in records}
    for name, review in reviews().items():
        if name in by_name and review.same_as in by_name:
            by_name[review.same_as] = with_forms(by_name[review.same_as], by_name.pop(name).forms)
    return list(by_name.values())


def is_merged_by_review(name: str) -> bool:
    return bool(_review_of(name).same_as)
