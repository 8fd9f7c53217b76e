"""The one way between a record, which is a dataclass, and JSON or TOML data."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import msgspec

from suite.core.errors import unknown

Record = TypeVar("Record")

_TYPES = {"str": "text in quotes", "int": "a whole number", "float": "a number", "bool": "true, false"}
_TYPES |= {"array": "a list", "object": "a table"}


def decode(kind: type[Record], data: Any) -> Record:
    """Checks every type, and ignores unknown fields. Raises ValueError, which names the field."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        said = re.sub(r"Object missing required field `(\w+)`", r"\1 is missing", str(error))
        raise ValueError(
            re.sub(rf"(?<=[` ])({'|'.join(_TYPES)})(?=[` ])", lambda m: _TYPES[m[1]], said)
        ) from None


def decode_strictly(kind: type[Record], data: Any, more: Collection[str] = ()) -> Record:
    """For a file that people edit, where an unknown key is a typing mistake. `more` are known too."""
    if is_dataclass(kind) and isinstance(data, Mapping):
        keys = [*(each.name for each in fields(kind)), *more]
        for key in data.keys() - keys:
            raise unknown("key", key, keys)
    return decode(kind, data)


def plain(value: Any) -> Any:
    """`value` as strict JSON data."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value
