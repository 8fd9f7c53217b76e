"""The repro scripts of stored findings, each with the way in which it is known to fail."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.core.errors import UsageError
from suite.flows import BUILT_IN
from suite.flows.base import Flow, framework_of
from suite.records.result import Status
from suite.triage import older_findings
from suite.triage.fault import Fault
from suite.triage.stored import INDEX_FILE, Entry, read_entries

_SCRIPT = re.compile(r"^(`{3,})python\n(.*?)\n\1$", re.MULTILINE | re.DOTALL)
_TITLE = re.compile(r"^# (.*)", re.MULTILINE)


@dataclass(frozen=True)
class StoredScript:
    draft: Path
    title: str
    source: str
    # The files that it reads are here.
    folder: Path
    # The flow whose tiny model shows whether a toolchain can run this script at all.
    flow: Flow
    # A failure that none of these covers is another fault.
    faults: Sequence[Fault]


def script_digest(source: str) -> str:
    # A draft quotes a script without its last newline.
    return hashlib.sha256(source.strip().encode(errors="replace")).hexdigest()[:16]


def scripts_in(path: Path) -> list[StoredScript]:
    """Read the scripts of a run's triage, or of exported drafts, which hold theirs.

    A script that triage could not verify is left out, since its success would prove no fix.
    """
    folder = path / "triage" if (path / "triage").is_dir() else path
    index = folder / INDEX_FILE
    entries = {entry.dir: entry for entry in read_entries(index)} if index.is_file() else {}
    scripts = []
    for draft in sorted([*folder.glob("*.md"), *folder.glob("*/issue.md")]):
        own_folder = draft.parent if draft.name == "issue.md" else draft.with_suffix("")
        entry = entries.get(own_folder.name)
        if (entry is None or entry.verified) and (script := _read(draft, own_folder, entry)):
            scripts.append(script)
    if not scripts:
        raise UsageError(
            f"{path} holds no draft with a verified script. "
            "Give a triaged run, or a folder that --export wrote."
        )
    return scripts


def _read(draft: Path, folder: Path, entry: Entry | None) -> StoredScript | None:
    text, file = draft.read_text(encoding="utf-8-sig"), folder / "repro.py"
    title, quoted = _TITLE.search(text), _SCRIPT.search(text)
    source = quoted[2] if quoted else ""
    if file.is_file():
        source = file.read_text(encoding="utf-8-sig")
    if not (title and source):
        return None
    flow = _flow_of(source)
    if entry and entry.script and entry.script.digest == script_digest(source):
        faults = [entry.script.fault]
    elif lead := _lead_fault(folder.name, entry):
        faults = older_findings.quoted_in(text, lead, entry.marks if entry else (), framework_of(flow))
    else:
        faults = []
    return StoredScript(draft, title[1], source, folder, flow, faults)


def _lead_fault(name: str, entry: Entry | None) -> Fault | None:
    """Return what the index says of a finding, or else the status with which its name begins."""
    if entry and (fault := older_findings.from_signature(entry.signature)):
        return fault
    status = name.partition("-")[0]
    return Fault(status=Status(status)) if status in tuple(Status) else None


def _flow_of(source: str) -> Flow:
    imported = [
        flow
        for flow in BUILT_IN.values()
        if re.search(rf"^(import|from) {framework_of(flow).name}\b", source, re.MULTILINE)
    ]
    on_htp = "libQnnHtp" in source
    return next(flow for flow in imported or BUILT_IN.values() if flow.control != on_htp)
