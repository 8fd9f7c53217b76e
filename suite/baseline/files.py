"""A baseline folder as it is read: one TOML file for each SoC and flow."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from suite.baseline.outcome import PASSES, Outcome
from suite.core.errors import UsageError, unknown
from suite.records.codec import decode, decode_strictly
from suite.records.result import Result, Stage, Status

FORMAT = 1
NOTES = ("note", "issue", "link")


@dataclass(frozen=True, kw_only=True)
class _StoredFile:
    format: int
    soc: str
    flow: str
    seed: int
    note: str = ""
    flow_options: dict[str, str] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    toolchain: dict[str, str] = field(default_factory=dict)
    known: dict[str, dict[str, Any]] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _StoredEntry:
    target: str = ""
    status: str
    stage: str | None = None
    signature: str = ""
    fallback_ops: dict[str, int] = field(default_factory=dict)
    wrong_outputs: dict[str, float] = field(default_factory=dict)
    flaky: bool | list[str] = False


class Scope(NamedTuple):
    """What a file speaks for. A result of another seed or other options is no evidence about it."""

    soc: str
    flow: str
    seed: int
    flow_options: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, result: Result) -> "Scope":
        return cls(result.soc, result.flow, result.seed, result.key[3])

    def __str__(self) -> str:
        extras = [f"seed {self.seed}", *(f"{key}={value}" for key, value in self.flow_options)]
        return f"{self.flow} on {self.soc} ({', '.join(extras)})"


@dataclass(frozen=True, slots=True)
class BaselineEntry:
    target: str
    outcome: Outcome
    flaky: bool = False
    # The other statuses that a flaky pair may have.
    also: tuple[Status, ...] = ()
    notes: Mapping[str, Any] = field(default_factory=dict)
    # Only of the user's own models.
    fingerprint: str = ""

    def is_for(self, result: Result) -> bool:
        """A model that was retrained or moved is still this entry's. Another file of its name is not."""
        if not (result.from_own_file and self.target) or self.target == target_name(result.target):
            return True
        ours, theirs = Path(self.target), Path(result.target)
        if ours.exists() and theirs.exists() and ours.samefile(theirs):
            return True
        return self.fingerprint == result.fingerprint if self.fingerprint else not ours.is_file()


@dataclass(frozen=True)
class File:
    path: Path
    scope: Scope
    toolchain: Mapping[str, str] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    entries: Mapping[str, BaselineEntry] = field(default_factory=dict)
    note: str = ""


@dataclass(frozen=True)
class Baseline:
    path: Path
    files: Mapping[Scope, File]

    @classmethod
    def load(cls, path: Path) -> "Baseline":
        files = read_folder(path)
        if not files:
            raise UsageError(
                f"{path} is not a baseline: it is no folder of .toml files. "
                f"Write one with `lowercheck baseline RUN --out DIR`, and give that folder."
            )
        return cls(path, files)

    def entry(self, result: Result) -> BaselineEntry | None:
        entry = self.namesake(result)
        return entry if entry and entry.is_for(result) else None

    def namesake(self, result: Result) -> BaselineEntry | None:
        """The entry with this result's id, which may be another model's."""
        file = self.files.get(Scope.of(result))
        return file.entries.get(result.id) if file else None


def target_name(target: str) -> str:
    """A target as a baseline names it: the same from one checkout to the next."""
    path = Path("ops" if target == "operators" else target)
    if path.is_absolute() and path.is_relative_to(Path.cwd()):
        path = path.relative_to(Path.cwd())
    return path.as_posix() if target else ""


def read_folder(path: Path) -> dict[Scope, File]:
    files: dict[Scope, File] = {}
    for each in sorted(path.glob("[!.]*.toml")):
        file = _read_file(each)
        if file.scope in files:
            raise UsageError(f"{files[file.scope].path} and {each} are both for {file.scope}. Keep one.")
        files[file.scope] = file
    return files


def _read_file(path: Path) -> File:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"cannot read {path} ({error}). It must be a readable file, saved as UTF-8."
        ) from None
    try:
        return _file(path, tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}. Correct that line.") from None
    except (UsageError, ValueError) as error:
        raise UsageError(f"{path}: {error}") from None


def _file(path: Path, data: Mapping[str, Any]) -> File:
    if isinstance(data.get("format"), int) and data["format"] > FORMAT:
        raise UsageError(f"format {data['format']} is from a newer lowercheck. Upgrade to read it.")
    stored = decode_strictly(_StoredFile, data, ["pass"])
    entries = {}
    for name, table in stored.known.items():
        try:
            entries[name] = _entry(table)
        except (UsageError, ValueError) as error:
            raise UsageError(f"entry {name}: {error}") from None
    for target, names in decode(dict[str, list[str]], data.get("pass", {})).items():
        for name in names:
            if name in entries:
                raise UsageError(f"entry {name} is listed twice. Keep one, under [pass] or [known].")
            entries[name] = BaselineEntry(target, PASSES)
    for name in stored.fingerprints.keys() & entries.keys():
        entries[name] = replace(entries[name], fingerprint=stored.fingerprints[name])
    scope = Scope(stored.soc, stored.flow, stored.seed, tuple(sorted(stored.flow_options.items())))
    return File(path, scope, stored.toolchain, stored.settings, entries, stored.note)


def _entry(data: Mapping[str, Any]) -> BaselineEntry:
    stored = decode_strictly(_StoredEntry, data, NOTES)
    status, stage = _member(Status, stored.status), _member(Stage, stored.stage) if stored.stage else None
    if stored.flaky is True and status is Status.PASS:
        raise UsageError('a flaky pass must say how it may fail. Write, for example, flaky = ["timeout"].')
    also = tuple(_member(Status, name) for name in stored.flaky) if isinstance(stored.flaky, list) else ()
    outcome = Outcome(status, stage, stored.signature, stored.fallback_ops, stored.wrong_outputs)
    return BaselineEntry(
        stored.target, outcome, bool(stored.flaky), also, {key: data[key] for key in NOTES if key in data}
    )


_Member = TypeVar("_Member", bound=StrEnum)


def _member(kind: type[_Member], name: Any) -> _Member:
    try:
        return kind(name)
    except ValueError:
        raise unknown(kind.__name__.lower(), str(name), map(str, kind)) from None
