"""Reads a baseline folder, which has one TOML file for each SoC and flow."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from suite.baseline.outcome import PASSES, Outcome
from suite.core.errors import UsageError, unknown
from suite.records.codec import decode, decode_strictly
from suite.records.hub_names import PREFIX, is_pretrained, without_commit
from suite.records.result import Result, Stage, Status

FORMAT = 1
# The keys of an entry that are for people alone. An update keeps them.
NOTE_KEYS = ("note", "issue", "link")

_Member = TypeVar("_Member", bound=StrEnum)


@dataclass(frozen=True, kw_only=True)
class _StoredFile:
    """Lists the keys of a file. `pass` is one too, but a Python field cannot have that name."""

    format: int
    soc: str
    flow: str
    seed: int
    device: str = ""
    note: str = ""
    flow_options: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    toolchain: dict[str, str] = field(default_factory=dict)
    known: dict[str, dict[str, Any]] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)
    cycles: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _StoredEntry:
    """Lists the keys of a `[known.ID]` table, apart from `NOTE_KEYS`."""

    target: str = ""
    status: str
    stage: str | None = None
    signature: str = ""
    fallback_ops: dict[str, int] = field(default_factory=dict)
    wrong_outputs: dict[str, float] = field(default_factory=dict)
    # Either true, or the other statuses that the pair may have.
    flaky: bool | list[str] = False


class Scope(NamedTuple):
    """Holds the settings that one file is for. A result with other settings is no evidence about the file."""

    soc: str
    flow: str
    seed: int
    flow_options: tuple[tuple[str, str], ...]
    # The platform of --device, as `Result.device` has it.
    device: str = ""

    @classmethod
    def of(cls, result: Result) -> "Scope":
        flow_options = tuple(sorted(result.flow_options.items()))
        return cls(result.soc, result.flow, result.seed, flow_options, result.device)

    def __str__(self) -> str:
        details = [f"seed {self.seed}", *(f"{key}={value}" for key, value in self.flow_options)]
        if self.device:
            details.append(f"device {self.device}")
        return f"{self.flow} on {self.soc} ({', '.join(details)})"


@dataclass(frozen=True, slots=True)
class BaselineEntry:
    """Says what one pair is expected to do."""

    target: str
    outcome: Outcome
    flaky: bool = False
    # The other statuses that a flaky pair may have.
    also: tuple[Status, ...] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)
    # Only the user's own models have a fingerprint here. A built-in case is known by its id.
    fingerprint: str = ""
    # The estimated cycles of one call, if the pair was estimated.
    cycles: int | None = None

    def is_for(self, result: Result) -> bool:
        """Tell whether a result with this entry's id is of the model that the entry was written for.

        A model that was retrained or moved is still the same model. Another file of the same name is not.
        """
        if not result.from_own_file or not self.target or self.target == target_name(result.target):
            return True
        recorded_file, tested_file = Path(self.target), Path(result.target)
        if recorded_file.exists() and tested_file.exists() and recorded_file.samefile(tested_file):
            return True
        if self.fingerprint:
            return self.fingerprint == result.fingerprint
        # Without a fingerprint, the only sign of a move is that the recorded file is gone.
        return not recorded_file.is_file()


@dataclass(frozen=True)
class BaselineFile:
    """Holds one TOML file of a baseline, with its entries by the ids of their pairs."""

    path: Path
    scope: Scope
    toolchain: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    entries: Mapping[str, BaselineEntry] = field(default_factory=dict)
    note: str = ""


@dataclass(frozen=True)
class Baseline:
    """Holds every file of a baseline folder."""

    path: Path
    files: Mapping[Scope, BaselineFile]

    @classmethod
    def load(cls, path: Path) -> "Baseline":
        """Read a folder, and raise UsageError if it has no baseline file or a faulty one."""
        files = read_folder(path)
        if not files:
            raise UsageError(
                f"{path} is not a baseline: it is no folder of .toml files. "
                f"Write one with `lowercheck baseline RUN --out DIR`, and give that folder."
            )
        return cls(path, files)

    def entry(self, result: Result) -> BaselineEntry | None:
        """Return the entry that says what is expected of this result, if there is one."""
        entry = self.entry_with_same_id(result)
        return entry if entry and entry.is_for(result) else None

    def entry_with_same_id(self, result: Result) -> BaselineEntry | None:
        """Return the entry with this result's id, even if it was written for another model."""
        file = self.files.get(Scope.of(result))
        return file.entries.get(result.id) if file else None


def target_name(target: str) -> str:
    """Return a target as a baseline names it, which is the same from one checkout to the next."""
    if not target:
        return ""
    if target == "operators":
        # The built-in suite has two names.
        return "ops"
    if is_pretrained(target):
        # A newer revision is still the same model, as a retrained file is.
        return PREFIX + _relative_to_working_folder(without_commit(target).removeprefix(PREFIX))
    return _relative_to_working_folder(target)


def _relative_to_working_folder(target: str) -> str:
    path = Path(target)
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_posix()


def read_folder(folder: Path) -> dict[Scope, BaselineFile]:
    """Read every baseline file in a folder. A folder that does not exist has none."""
    files: dict[Scope, BaselineFile] = {}
    for path in sorted(folder.glob("[!.]*.toml")):
        file = _read_file(path)
        if file.scope in files:
            raise UsageError(f"{files[file.scope].path} and {path} are both for {file.scope}. Keep one.")
        files[file.scope] = file
    return files


def _read_file(path: Path) -> BaselineFile:
    """Read one file, and turn any fault in it into a UsageError that names the file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"cannot read {path} ({error}). It must be a readable file, saved as UTF-8."
        ) from None
    try:
        return _decode_file(path, tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    except (UsageError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None


def _decode_file(path: Path, document: Mapping[str, Any]) -> BaselineFile:
    """Check a parsed file, and gather its entries from [known], [pass], [fingerprints] and [cycles]."""
    if isinstance(document.get("format"), int) and document["format"] > FORMAT:
        raise UsageError(f"format {document['format']} is from a newer lowercheck. Upgrade to read it.")
    stored = decode_strictly(_StoredFile, document, ["pass"])

    entries = {}
    for pair_id, table in stored.known.items():
        try:
            entries[pair_id] = _decode_entry(table)
        except (UsageError, ValueError) as error:
            raise UsageError(f"entry {pair_id}: {error}") from None
    for target, pair_ids in decode(dict[str, list[str]], document.get("pass", {})).items():
        for pair_id in pair_ids:
            if pair_id in entries:
                raise UsageError(f"entry {pair_id} is listed twice. Keep one, under [pass] or [known].")
            entries[pair_id] = BaselineEntry(target, PASSES)
    for pair_id in stored.fingerprints.keys() & entries.keys():
        entries[pair_id] = replace(entries[pair_id], fingerprint=stored.fingerprints[pair_id])
    for pair_id in stored.cycles.keys() & entries.keys():
        if stored.cycles[pair_id] <= 0:
            raise UsageError(f"the cycles of {pair_id} must be more than 0. Delete the line to allow any.")
        entries[pair_id] = replace(entries[pair_id], cycles=stored.cycles[pair_id])

    flow_options = tuple(sorted(stored.flow_options.items()))
    scope = Scope(stored.soc, stored.flow, stored.seed, flow_options, stored.device)
    return BaselineFile(path, scope, stored.toolchain, stored.settings, entries, stored.note)


def _decode_entry(table: Mapping[str, Any]) -> BaselineEntry:
    """Check one `[known.ID]` table, and return its entry."""
    stored = decode_strictly(_StoredEntry, table, NOTE_KEYS)
    status = _enum_member(Status, stored.status)
    stage = _enum_member(Stage, stored.stage) if stored.stage else None
    if stored.flaky is True and status is Status.PASS:
        raise UsageError('a flaky pass must say how it may fail. Write, for example, flaky = ["timeout"].')
    other_statuses = stored.flaky if isinstance(stored.flaky, list) else []
    return BaselineEntry(
        target=stored.target,
        outcome=Outcome(status, stage, stored.signature, stored.fallback_ops, stored.wrong_outputs),
        flaky=bool(stored.flaky),
        also=tuple(_enum_member(Status, name) for name in other_statuses),
        notes={key: table[key] for key in NOTE_KEYS if key in table},
    )


def _enum_member(enum: type[_Member], name: str) -> _Member:
    """Return the member with this value, or raise a UsageError that suggests the nearest one."""
    try:
        return enum(name)
    except ValueError:
        raise unknown(enum.__name__.lower(), name, map(str, enum)) from None
