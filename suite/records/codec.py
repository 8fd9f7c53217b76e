"""Converts between records, which are dataclasses, and the plain data of JSON or TOML."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import msgspec

from suite.core.errors import unknown

Record = TypeVar("Record")

# msgspec's name for each type, and what to call it for someone who edits a file by hand.
_TYPE_WORDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true, false",
    "array": "a list",
    "object": "a table",
}
_TYPE_NAME = re.compile(rf"(?<=[` ])({'|'.join(_TYPE_WORDS)})(?=[` ])")


def decode(kind: type[Record], data: Any) -> Record:
    """Build a `kind` from plain data, checking every type and ignoring unknown fields.

    Raises ValueError, with a message that names the field which is wrong.
    """
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise ValueError(_in_plain_words(str(error))) from None


def _in_plain_words(message: str) -> str:
    """Reword one of msgspec's errors for a reader who does not know Python's types."""
    message = re.sub(r"Object missing required field `(\w+)`", r"\1 is missing", message)
    return _TYPE_NAME.sub(lambda match: _TYPE_WORDS[match[1]], message)


def decode_strictly(kind: type[Record], data: Any, more: Collection[str] = ()) -> Record:
    """Decode, but refuse any key that is neither a field of `kind` nor in `more`.

    This is for a file that people edit, where an unknown key is a typing mistake.
    """
    if is_dataclass(kind) and isinstance(data, Mapping):
        known_keys = [*(field.name for field in fields(kind)), *more]
        for key in data:
            if key not in known_keys:
                raise unknown("key", key, known_keys)
    return decode(kind, data)


def plain(value: Any) -> Any:
    """Return `value` as data for strict JSON: dataclasses become dicts, and NaN and infinity become None."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value
