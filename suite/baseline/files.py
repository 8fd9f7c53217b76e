"""A baseline folder as it is read: one TOML file for each SoC and flow."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from suite.baseline.outcome import PASSES, Outcome
from suite.errors import UsageError, unknown
from suite.result import Result, Stage, Status

FORMAT = 1
NOTES = ("note", "issue", "link")

_FILE_KEYS = (
    "format",
    "soc",
    "flow",
    "seed",
    "note",
    "flow_options",
    "settings",
    "toolchain",
    "pass",
    "known",
    "fingerprints",
)
_ENTRY_KEYS = ("target", "status", "stage", "signature", "fallback_ops", "wrong_outputs", "flaky", *NOTES)
_TYPE_NAMES = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    list: "a list",
    dict: "a table",
}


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
class Entry:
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
    entries: Mapping[str, Entry] = field(default_factory=dict)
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

    def entry(self, result: Result) -> Entry | None:
        entry = self.namesake(result)
        return entry if entry and entry.is_for(result) else None

    def namesake(self, result: Result) -> Entry | None:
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
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _file(path: Path, data: Mapping[str, Any]) -> File:
    if _get(data, "format", int) > FORMAT:
        raise UsageError(f"format {data['format']} is from a newer lowercheck. Upgrade to read it.")
    _only(data, _FILE_KEYS)
    options = tuple(sorted(_table(data, "flow_options", str).items()))
    scope = Scope(_get(data, "soc", str), _get(data, "flow", str), _get(data, "seed", int), options)
    entries = {}
    for name, table in _table(data, "known", dict).items():
        try:
            entries[name] = _entry(table)
        except UsageError as error:
            raise UsageError(f"entry {name}: {error}") from None
    for target, names in _table(data, "pass", list).items():
        for name in names:
            if not isinstance(name, str):
                raise UsageError(f"pass.{target} holds {name!r}. Write each id as text in quotes.")
            if name in entries:
                raise UsageError(f"entry {name} is listed twice. Keep one, under [pass] or [known].")
            entries[name] = Entry(target, PASSES)
    for name, fingerprint in _table(data, "fingerprints", str).items():
        if name in entries:
            entries[name] = replace(entries[name], fingerprint=fingerprint)
    toolchain, settings = _table(data, "toolchain", str), _get(data, "settings", dict, {})
    return File(path, scope, toolchain, settings, entries, _get(data, "note", str, ""))


def _entry(data: Mapping[str, Any]) -> Entry:
    _only(data, _ENTRY_KEYS)
    outcome = Outcome(
        _member(Status, _get(data, "status", str)),
        _member(Stage, data["stage"]) if "stage" in data else None,
        _get(data, "signature", str, ""),
        _table(data, "fallback_ops", int),
        _table(data, "wrong_outputs", float),
    )
    flaky = data.get("flaky", False)
    if not isinstance(flaky, bool | list):
        raise UsageError(f"flaky is {flaky!r}. Write true, false, or a list of statuses.")
    if flaky is True and outcome.status is Status.PASS:
        raise UsageError('a flaky pass must say how it may fail. Write, for example, flaky = ["timeout"].')
    also = tuple(_member(Status, name) for name in flaky) if isinstance(flaky, list) else ()
    notes = {key: data[key] for key in NOTES if key in data}
    return Entry(_get(data, "target", str, ""), outcome, bool(flaky), also, notes)


def _only(data: Mapping[str, Any], keys: Collection[str]) -> None:
    for key in data:
        if key not in keys:
            raise unknown("key", key, keys)


def _get(data: Mapping[str, Any], key: str, kind: type, default: Any = None) -> Any:
    value = data.get(key, default)
    if value is None:
        raise UsageError(f"{key} is missing. Add it, as {_TYPE_NAMES[kind]}.")
    if type(value) is not kind and (type(value), kind) != (int, float):
        raise UsageError(f"{key} is {value!r}. Write it as {_TYPE_NAMES[kind]}.")
    return value


def _table(data: Mapping[str, Any], key: str, kind: type) -> dict[str, Any]:
    table = _get(data, key, dict, {})
    return {name: _get(table, name, kind) for name in table}


_Member = TypeVar("_Member", bound=StrEnum)


def _member(kind: type[_Member], name: Any) -> _Member:
    try:
        return kind(name)
    except ValueError:
        raise unknown(kind.__name__.lower(), str(name), map(str, kind)) from None
