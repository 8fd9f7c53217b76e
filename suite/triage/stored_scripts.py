"""The repro scripts of stored findings, each with the way in which it is known to fail."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.core.errors import UsageError
from suite.flows import BUILT_IN
from suite.flows.base import Flow, framework_of
from suite.records.faults import Fault
from suite.records.findings import FINDINGS_FILE, FindingRecord, read_finding_records
from suite.records.result import Status
from suite.triage import older_findings

# A draft's block of Python, and its heading.
_SCRIPT = re.compile(r"^(`{3,})python\n(.*?)\n\1$", re.MULTILINE | re.DOTALL)
_TITLE = re.compile(r"^# (.*)", re.MULTILINE)


@dataclass(frozen=True)
class StoredScript:
    """The repro script of one draft."""

    draft: Path
    title: str
    source: str
    # The folder of the files that the script reads.
    folder: Path
    # The flow whose tiny model shows whether a toolchain can run this script at all.
    flow: Flow
    # A failure that none of these faults covers is another fault.
    faults: Sequence[Fault]
    # The names of the findings that were merged into this one.
    former_names: Sequence[str] = ()


def script_digest(source: str) -> str:
    """Return the digest by which findings.json knows that a script has not been edited."""
    # A draft quotes a script without its last newline.
    return hashlib.sha256(source.strip().encode(errors="replace")).hexdigest()[:16]


def scripts_in(path: Path) -> list[StoredScript]:
    """Read the scripts of a triaged run, or of exported drafts, which hold their scripts.

    A script that triage could not verify is left out, since its success would prove no fix.
    """
    folder = path / "triage" if (path / "triage").is_dir() else path
    index = folder / FINDINGS_FILE
    records = {record.dir: record for record in read_finding_records(index)} if index.is_file() else {}
    scripts = []
    for draft in sorted([*folder.glob("*.md"), *folder.glob("*/issue.md")]):
        own_folder = draft.parent if draft.name == "issue.md" else draft.with_suffix("")
        record = records.get(own_folder.name)
        if (record is None or record.verified) and (script := _script_of(draft, own_folder, record)):
            scripts.append(script)
    if not scripts:
        raise UsageError(
            f"{path} holds no draft with a verified script. "
            "Give a triaged run, or a folder that --export wrote."
        )
    return scripts


def _script_of(draft: Path, folder: Path, record: FindingRecord | None) -> StoredScript | None:
    """Read a draft's script from its folder, or else from the draft. Returns None if there is no script."""
    text, file = draft.read_text(encoding="utf-8-sig"), folder / "repro.py"
    title, quoted = _TITLE.search(text), _SCRIPT.search(text)
    source = quoted[2] if quoted else ""
    if file.is_file():
        source = file.read_text(encoding="utf-8-sig")
    if not (title and source):
        return None
    flow = _flow_of(source)
    if record and record.script and record.script.digest == script_digest(source):
        faults = [record.script.fault]
    elif lead := _lead_fault(folder.name, record):
        faults = older_findings.quoted_in(text, lead, record.symptoms if record else (), framework_of(flow))
    else:
        faults = []
    former_names = [form.dir for form in record.merged] if record else []
    return StoredScript(draft, title[1], source, folder, flow, faults, former_names)


def _lead_fault(name: str, record: FindingRecord | None) -> Fault | None:
    """Return the fault that the index gives for a finding, or else the status with which its name begins."""
    if record and (fault := older_findings.from_signature(record.signature)):
        return fault
    status = name.partition("-")[0]
    return Fault(status=Status(status)) if status in tuple(Status) else None


def _flow_of(source: str) -> Flow:
    """Return a flow that needs what a script needs: the same framework, and HTP only if the script does."""
    imported = [
        flow
        for flow in BUILT_IN.values()
        if re.search(rf"^(import|from) {framework_of(flow).name}\b", source, re.MULTILINE)
    ]
    needs_control = "libQnnHtp" not in source
    return next(flow for flow in imported or BUILT_IN.values() if flow.control == needs_control)
