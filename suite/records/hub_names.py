"""How an `hf:` target is written: `hf:NAME`, `hf:NAME@REVISION` or `hf:FOLDER`."""

import re
from dataclasses import dataclass
from pathlib import Path

PREFIX = "hf:"
_COMMIT = re.compile(r"[0-9a-f]{40}")


@dataclass(frozen=True)
class HubName:
    """A model's name on the hub, and the branch, tag or commit that was asked for, if any."""

    name: str
    revision: str | None = None

    @classmethod
    def of(cls, target: str) -> "HubName":
        name, _, revision = target.removeprefix(PREFIX).partition("@")
        return cls(name, revision or None)


def is_pretrained(target: str) -> bool:
    """Say whether a target is an `hf:` one."""
    return target.startswith(PREFIX)


def revision_in(folder: Path) -> str:
    """Return the commit of a folder in the hub's cache, or "" for any other folder."""
    is_snapshot = folder.parent.name == "snapshots" and _COMMIT.fullmatch(folder.name)
    return folder.name if is_snapshot else ""


def at_revision(target: str, revision: str) -> str:
    """Return the target that names this commit of a model on the hub. Any other target stays as it is."""
    # A folder of the hub's cache has the commit in its path already.
    if not (is_pretrained(target) and revision) or revision in target:
        return target
    return f"{PREFIX}{HubName.of(target).name}@{revision}"
