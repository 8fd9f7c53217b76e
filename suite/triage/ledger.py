"""Records the drafts that triage wrote in a folder, so that it replaces and removes only its own."""

import hashlib
import json
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from suite.core.errors import UsageError
from suite.core.files import write_whole
from suite.records.codec import decode, plain
from suite.records.findings import FINDINGS_FILE, read_finding_records

LEDGER_FILE = ".written.json"
# What stands for the digest of a file that a release without a ledger wrote, and that may have been edited.
_UNRECORDED = ""
_FINDING_FILES = ("issue.md", "repro.py", "case.py", "tensors.pt", "model.onnx")
_NAMES_SHOWN = 5


@dataclass(frozen=True)
class DraftRecord:
    """One finding's files, each with the digest of what was written, and the pairs that it was about."""

    files: Mapping[str, str] = field(default_factory=dict)
    ids: Sequence[str] = ()


class Ledger:
    """The drafts that triage wrote in one folder, each under its finding's name.

    A finding's files belong together: once the user has changed one, all of them are left alone.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self.records = self._load()
        self._left_alone: set[str] = set()

    def write(self, name: str, files: Mapping[str, bytes], ids: Sequence[str]) -> None:
        """Replace a finding's files with these, unless the user has changed one. A key is a relative path."""
        digests = {path: _digest(content) for path, content in files.items()}
        with self._lock:
            earlier = self.records.get(name, DraftRecord())
            if self._is_changed(earlier.files, digests):
                self._left_alone.add(name)
                unrecorded = dict.fromkeys(files, _UNRECORDED)
                self.records[name] = DraftRecord({**unrecorded, **earlier.files}, ids)
            else:
                self._delete(earlier.files.keys() - files.keys())
                for path, content in files.items():
                    _replace_file(self._folder / path, content)
                self.records[name] = DraftRecord(digests, ids)
            self.save()

    def remove(self, names: Collection[str]) -> int:
        """Remove these findings' files, unless they were changed. Returns how many findings went."""
        removed = 0
        with self._lock:
            for name in names:
                if self._is_changed(self.records[name].files, {}):
                    self._left_alone.add(name)
                else:
                    self._delete(self.records.pop(name).files)
                    removed += 1
            self.save()
        return removed

    def recognise(self, name: str, originals: Mapping[str, bytes]) -> None:
        """Take a finding's unrecorded files for triage's own, if they equal these."""
        record = self.records[name]
        digests = {path: _digest(content) for path, content in originals.items()}
        files = {path: digest or digests.get(path, _UNRECORDED) for path, digest in record.files.items()}
        self.records[name] = replace(record, files=files)

    def is_edited(self, name: str) -> bool:
        """Tell whether a file that has a recorded digest no longer matches it."""
        files = self.records.get(name, DraftRecord()).files
        return self._is_changed({path: digest for path, digest in files.items() if digest}, {})

    def holds_edits(self, name: str) -> bool:
        """Tell whether a finding's files would be left alone, as those without a recorded digest are too."""
        return self._is_changed(self.records.get(name, DraftRecord()).files, {})

    def record(self, name: str, paths: Sequence[str]) -> None:
        """Record files that the caller has just written."""
        self.records[name] = DraftRecord(
            {path: _digest((self._folder / path).read_bytes()) for path in paths}
        )
        self.save()

    def save(self) -> None:
        """Write the ledger into its folder."""
        write_whole(
            self._folder / LEDGER_FILE, json.dumps(plain(self.records), indent=1, sort_keys=True) + "\n"
        )

    @property
    def warning(self) -> str:
        """Return a warning that names the drafts which were left alone, or nothing if there are none."""
        names = sorted(self._left_alone)
        if not names:
            return ""
        shown = ", ".join(names[:_NAMES_SHOWN])
        if len(names) > _NAMES_SHOWN:
            shown += f" and {len(names) - _NAMES_SHOWN} more"
        return (
            f"warning: drafts in {self._folder} are out of date, and were left because they may hold your "
            f"edits. Delete those that do not, and run triage again: {shown}"
        )

    def _is_changed(self, recorded: Mapping[str, str], new: Mapping[str, str]) -> bool:
        """Tell whether any of these files holds neither what was written nor what is about to be."""
        for path in {*recorded, *new}:
            file = self._folder / path
            # Triage writes no link and no folder under a file's name, so either is the user's.
            if file.resolve() != self._folder.resolve() / path or file.is_dir():
                return True
            if file.exists() and _digest(file.read_bytes()) not in (recorded.get(path), new.get(path)):
                return True
        return False

    def _delete(self, paths: Collection[str]) -> None:
        """Delete these files, and the findings' folders that are then empty."""
        for path in paths:
            (self._folder / path).unlink(missing_ok=True)
        for folder in {(self._folder / path).parent for path in paths} - {self._folder}:
            # The folder stays if the user has put a file there.
            with suppress(OSError):
                folder.rmdir()

    def _load(self) -> dict[str, DraftRecord]:
        """Read the folder's ledger. Raises UsageError if the ledger is damaged."""
        file = self._folder / LEDGER_FILE
        if not file.exists():
            return self._from_index()
        try:
            records = decode(dict[str, DraftRecord], json.loads(file.read_bytes()))
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot read {file} ({error}). Delete it, and run triage again.") from None
        if any(Path(path).is_absolute() for record in records.values() for path in record.files):
            raise UsageError(f"{file} names a file outside its folder. Delete it, and run triage again.")
        return records

    def _from_index(self) -> dict[str, DraftRecord]:
        """List the drafts of a release that kept no ledger."""
        records = {}
        with suppress(UsageError):
            for finding in read_finding_records(self._folder / FINDINGS_FILE):
                if finding.dir and Path(finding.dir).name == finding.dir:
                    paths = [f"{finding.dir}.md", *(f"{finding.dir}/{name}" for name in _FINDING_FILES)]
                    present = [path for path in paths if (self._folder / path).exists()]
                    records[finding.dir] = DraftRecord(dict.fromkeys(present, _UNRECORDED), finding.ids)
        return records


def _replace_file(file: Path, content: bytes) -> None:
    """Write a file whole, since one that a kill cut short would pass for the user's edit."""
    file.parent.mkdir(exist_ok=True)
    partial = file.with_name(f".{file.name}.partial")
    partial.write_bytes(content)
    partial.replace(file)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
