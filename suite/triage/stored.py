"""Findings that an earlier triage stored: in a run, or in a folder that --export wrote."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.core.errors import UsageError
from suite.records.codec import decode
from suite.records.triggers import Trigger
from suite.triage.common import is_common

_SCRIPT = re.compile(r"^(`{3,})python\n(.*?)\n\1$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class _Culprit:
    flow: str
    status: str
    trigger: Trigger


@dataclass(frozen=True)
class _Layer:
    op: str


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What is read of findings.json. The first release wrote no root and no culprits."""

    signature: str
    title: str
    status: str = ""
    dir: str = ""
    root: str = ""
    flows: Sequence[str] = ()
    layers: Sequence[_Layer] = ()
    culprits: Sequence[_Culprit] | None = None


@dataclass(frozen=True)
class Known:
    entries: Sequence[Entry] = ()

    @classmethod
    def load(cls, paths: Sequence[Path]) -> "Known":
        return cls([entry for path in paths for entry in _entries(_index_in(path))])

    @property
    def triggers(self) -> Iterator[tuple[str, str, Trigger]]:
        """Each with its flow and status. With only its ops known, a finding of common ops says too little."""
        for entry in self.entries:
            if entry.culprits is None and entry.dir and not all(is_common(each.op) for each in entry.layers):
                yield from (
                    (flow, entry.status, {each.op: [] for each in entry.layers}) for flow in entry.flows
                )
            yield from ((each.flow, each.status, each.trigger) for each in entry.culprits or ())

    def title_of(self, signatures: Sequence[str], root: str) -> str:
        """Of the known finding with one of these signatures, or with this root."""
        return next(
            (e.title for e in self.entries if e.signature in signatures or (root and e.root == root)), ""
        )


@dataclass(frozen=True)
class StoredScript:
    draft: Path
    title: str
    source: str
    # The files that it reads are here.
    folder: Path


def scripts_in(path: Path) -> list[StoredScript]:
    """Of a run's triage, or of exported drafts, which hold theirs."""
    folder = path / "triage" if (path / "triage").is_dir() else path
    found = []
    for draft in sorted([*folder.glob("*.md"), *folder.glob("*/issue.md")]):
        text = draft.read_text(encoding="utf-8-sig")
        own = draft.parent if draft.name == "issue.md" else draft.with_suffix("")
        file, quoted, title = (
            own / "repro.py",
            _SCRIPT.search(text),
            re.search(r"^# (.*)", text, re.MULTILINE),
        )
        if title and (
            source := file.read_text(encoding="utf-8-sig") if file.is_file() else quoted and quoted[2]
        ):
            found.append(StoredScript(draft, title[1], source, own))
    if not found:
        raise UsageError(
            f"{path} holds no draft with a script. Give a triaged run, or a folder that --export wrote."
        )
    return found


def _index_in(path: Path) -> Path:
    for file in (path, path / "findings.json", path / "triage/findings.json"):
        if file.is_file():
            return file
    raise UsageError(
        f"{path} has no findings.json. Give a triaged run, or a folder that `triage --export` wrote."
    )


def _entries(file: Path) -> list[Entry]:
    try:
        return decode(list[Entry], json.loads(file.read_bytes()))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"cannot read the findings in {file} ({error}). Run triage again to write them."
        ) from None
