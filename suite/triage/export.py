"""Writes the verified drafts to a folder that can be checked in, and removes those that are out of date."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from suite.core.errors import UsageError
from suite.core.files import write_whole
from suite.records.findings import FINDINGS_FILE, SLOW, FindingRecord, read_finding_records
from suite.report.text import plural
from suite.triage.draft import with_head
from suite.triage.finding import Finding
from suite.triage.index import README_FILE, exported_pages
from suite.triage.ledger import LEDGER_FILE, Ledger
from suite.triage.markup import render
from suite.triage.record import record_of
from suite.triage.stored import EarlierFinding, Known, identities_of

_INDEX_FILES = (README_FILE, FINDINGS_FILE)
# Every release has put this mark into the READMEs that it writes.
_README_MARK = b"Written by `lowercheck triage`"


class Export:
    """The folder that was given with --export."""

    def __init__(self, folder: Path, source: Path, say: Callable[[str], None]) -> None:
        """Refuse a folder in which something would be lost. `source` is the run's triage folder."""
        self._folder = folder
        self._source = source
        self._say = say
        if folder.resolve() == source.resolve():
            raise UsageError(f"{folder} is where triage itself writes. Give --export another folder.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._refuse_foreign_index()
        except OSError as error:
            raise UsageError(f"cannot write to {folder} ({error}). Give --export another folder.") from None
        self._ledger = Ledger(folder)
        # An export from before the ledger is unedited if it equals the run's own copy, which may soon change.
        for name in self._ledger.records.keys() - _INDEX_FILES:
            self._ledger.recognise(name, self._copies_of(name, self._ledger.records[name].files))

    def write(
        self,
        findings: Sequence[Finding],
        slow: Sequence[FindingRecord],
        known: Known,
        environment: Mapping[str, Any],
    ) -> None:
        """Export each verified draft as one file, which holds its script, with an index of them."""
        verified = [finding for finding in findings if finding.verified]
        verified_slow = [record for record in slow if record.verified]
        carried = self._still_standing(findings, slow, known)
        taken = {*(finding.folder for finding in verified), *(record.dir for record in carried)}
        former = [form for record in self.records for form in record.forms if form.dir not in taken]
        records = [_with_former_names(finding, former) for finding in verified]
        for finding in verified:
            self.write_draft(finding)
        for record in verified_slow:
            self._ledger.write(record.dir, self._files_of_slow(record.dir), record.ids)
        removed = self.write_index([*records, *verified_slow], environment, carried)
        cleared = f", and removed {plural(removed, 'stale draft')}" if removed else ""
        self._say(f"Exported {len(verified) + len(verified_slow)} to {self._folder / README_FILE}{cleared}")
        if self._ledger.warning:
            self._say(self._ledger.warning)

    @property
    def records(self) -> list[FindingRecord]:
        """Return the findings that the folder's index now lists."""
        listing = self._folder / FINDINGS_FILE
        return read_finding_records(listing) if listing.exists() else []

    def write_draft(self, finding: Finding) -> None:
        """Copy a finding's draft from the run, unless the user has edited the exported one."""
        self._ledger.write(finding.folder, self._files_of(finding), finding.ids)

    def is_edited(self, name: str) -> bool:
        """Tell whether a finding's draft may hold something that triage did not write."""
        return self._ledger.holds_edits(name)

    def write_head(self, record: FindingRecord) -> None:
        """Bring the rows on a finding's owner, root and remedies up to date in its exported draft."""
        paths = [path for path in self._ledger.records[record.dir].files if (self._folder / path).is_file()]
        files = {path: (self._folder / path).read_bytes() for path in paths}
        if draft := files.get(f"{record.dir}.md"):
            files[f"{record.dir}.md"] = with_head(draft.decode(), record).encode(errors="replace")
            self._ledger.write(record.dir, files, record.ids)

    def write_index(
        self,
        records: Sequence[FindingRecord],
        environment: Mapping[str, Any],
        carried: Sequence[FindingRecord] = (),
    ) -> int:
        """List exactly these findings, and return how many other drafts were removed.

        The draft of a finding that is now merged into another becomes a pointer to that one.
        """
        everything = [*records, *carried]
        for lead in everything:
            for form in lead.merged:
                if form.dir in self._ledger.records:
                    pointer = render("merged.md.jinja", record=form, lead=lead).encode(errors="replace")
                    self._ledger.write(form.dir, {f"{form.dir}.md": pointer}, form.ids)
        pages = exported_pages(records, carried, environment)
        current = {FINDINGS_FILE, *pages, *(form.dir for record in everything for form in record.forms)}
        removed = self._ledger.remove(self._ledger.records.keys() - current)
        # Each finding gets one line, so that a diff shows which findings have changed.
        lines = ",\n".join(json.dumps(record.stored()) for record in everything)
        for name, text in {**pages, FINDINGS_FILE: f"[\n{lines}\n]\n"}.items():
            self._write_index_file(name, text)
        return removed

    def _refuse_foreign_index(self) -> None:
        """Raise UsageError if the folder has an index that triage did not write, or that is damaged."""
        readme, listing = self._folder / README_FILE, self._folder / FINDINGS_FILE
        foreign = None
        if readme.exists() and _README_MARK not in readme.read_bytes():
            foreign = readme
        elif listing.exists() and not (readme.exists() or (self._folder / LEDGER_FILE).exists()):
            foreign = listing
        if foreign:
            raise UsageError(f"{foreign} is not triage's, and would be lost. Give --export another folder.")
        if listing.exists():
            read_finding_records(listing)

    def _still_standing(
        self, findings: Sequence[Finding], slow: Sequence[FindingRecord], known: Known
    ) -> list[FindingRecord]:
        """Return the earlier export's findings that still hold, though they got no draft this time."""
        drafted = {finding.folder for finding in findings if finding.verified}
        drafted |= {record.dir for record in slow if record.verified}
        still_slow = {pair for record in slow if not record.verified for pair in record.ids}
        undrafted = [
            identities_of(member)
            for finding in findings
            if not finding.verified
            for member in finding.members
        ]
        given_as_known = {earlier.record.dir for earlier in known.findings}
        standing = []
        for record in self.records:
            if record.dir in drafted or not (self._folder / f"{record.dir}.md").is_file():
                continue
            earlier = EarlierFinding(record)
            is_still_slow = record.status == SLOW and not still_slow.isdisjoint(record.ids)
            if (
                record.dir in given_as_known
                or is_still_slow
                or any(earlier.covers(failure) for failure in undrafted)
            ):
                standing.append(record)
        return standing

    def _files_of(self, finding: Finding) -> dict[str, bytes]:
        """Return a finding's draft, with its script and side files unless the draft holds all it needs."""
        draft = f"{finding.folder}.md"
        files = self._copies_of(finding.folder, [draft])
        side_files = finding.reduced.side_files if finding.reduced else ()
        quotes_script = finding.script.encode(errors="replace") in files.get(draft, b"")
        if side_files or not quotes_script:
            paths = [f"{finding.folder}/{name}" for name in ("repro.py", *side_files)]
            files |= self._copies_of(finding.folder, paths)
        return files

    def _files_of_slow(self, name: str) -> dict[str, bytes]:
        """Return a draft of slowness, with its script and side files if the script reads any."""
        others = [
            f"{name}/{file.name}" for file in (self._source / name).iterdir() if file.name != "issue.md"
        ]
        return self._copies_of(name, [f"{name}.md", *(others if len(others) > 1 else ())])

    def _copies_of(self, name: str, paths: Iterable[str]) -> dict[str, bytes]:
        """Read the run's own copy of each of these exported files, where it has one."""
        originals = {
            path: self._source / (f"{name}/issue.md" if path == f"{name}.md" else path) for path in paths
        }
        return {path: file.read_bytes() for path, file in originals.items() if file.is_file()}

    def _write_index_file(self, name: str, text: str) -> None:
        """Replace a file of the index, and put a version that the user has edited aside."""
        file = self._folder / name
        if self._ledger.is_edited(name):
            backups = (self._folder / f"{name}.edited-{number}" for number in count(1))
            backup = file.rename(next(path for path in backups if not path.exists()))
            self._say(f"warning: {file} is written anew by each export. Your edited one is now {backup}")
        write_whole(file, text)
        self._ledger.record(name, [name])


def _with_former_names(finding: Finding, former: Sequence[FindingRecord]) -> FindingRecord:
    """Return a finding's record, with the earlier findings of other names that had its failures."""
    record = record_of(finding)
    failures = [identities_of(member) for member in finding.members]
    listed = {form.dir for form in record.forms}
    same_fault = [
        form
        for form in former
        if form.dir not in listed and any(EarlierFinding(form).covers(failure) for failure in failures)
    ]
    # Only the names are taken over, since the earlier findings' other pairs may no longer fail.
    return replace(record, merged=[*record.merged, *same_fault])
