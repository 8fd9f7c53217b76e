"""How an `hf:` target is written: `hf:NAME`, `hf:NAME@REVISION` or `hf:FOLDER`."""

import re
from dataclasses import dataclass
from pathlib import Path

PREFIX = "hf:"
# A name on the hub, as in "timm/resnet18.a1_in1k". The oldest models have no owner.
NAME_PATTERN = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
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
    name = HubName.of(target).name
    # A folder of the hub's cache has a revision too, and its path says which.
    is_on_hub = is_pretrained(target) and NAME_PATTERN.fullmatch(name) and revision not in name
    return f"{PREFIX}{name}@{revision}" if revision and is_on_hub else target


def without_commit(target: str) -> str:
    """Return a target without the commit that `at_revision` may have added."""
    model = HubName.of(target)
    return (
        PREFIX + model.name if is_pretrained(target) and _COMMIT.fullmatch(model.revision or "") else target
    )
