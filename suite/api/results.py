"""What `check`, `explain` and `tune` return."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from suite.records.result import Result

_FIELDS = frozenset(field.name for field in fields(Result))


@dataclass(frozen=True)
class Shown:
    """A result in words, for a terminal and for a notebook."""

    text: str
    html: str


class CheckResult:
    """The result of one model in one flow. Only `check`, `explain` and `tune` make one.

    Each field of results.jsonl is an attribute, such as `status`, `message` and `metrics`.
    docs/reference/formats.md describes them.
    """

    # Whether the outputs were shown to be right: the status is `pass` or `fallback`, and not in `fail_on`.
    ok: bool
    # The folder of the logs, the report and the other files. The field `log` is a path inside it.
    folder: Path
    # From `explain`: each node of the model, with the fields of layers.json as attributes.
    layers: Sequence[Any]

    def __init__(
        self,
        record: Result,
        folder: Path,
        shown: Shown,
        *,
        fail_on: Sequence[str] = (),
        layers: Sequence[Any] = (),
    ) -> None:
        self.ok = record.status.is_right and record.status not in fail_on
        self.folder = folder
        self.layers = layers
        self._record = record
        self._shown = shown

    def __getattr__(self, name: str) -> Any:
        # The record's other attributes are internal.
        if name not in _FIELDS:
            raise AttributeError(f"a result has no attribute {name!r}", name=name, obj=self)
        return getattr(self._record, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *_FIELDS})

    def __bool__(self) -> bool:
        """Return `ok`, so that `assert check(...)` cannot pass for a model that failed."""
        return self.ok

    def __repr__(self) -> str:
        return self._shown.text

    def _repr_html_(self) -> str:
        return self._shown.html
