"""Finds and reads AIMET's .encodings files, in the formats 0.6.1, 1.0.0 and 2.0.0. Runs in the child."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from suite.core.errors import UsageError
from suite.records.runs import Settings

# As `Settings.encodings`, this says to apply none, not even the file beside the model.
NONE = ""
_BITS = (4, 8, 16, 32)
_INSTEAD = "Export a QDQ model with AIMET's to_onnx_qdq(), and check that."


@dataclass(frozen=True, eq=False)
class Encoding:
    """How one tensor is quantized: float = (integer - zero_point) * scale."""

    bits: int
    is_signed: bool
    # These have no axis for a whole tensor, and else one value for each channel.
    scale: np.ndarray
    zero_point: np.ndarray
    # Only 2.0.0 records the channels' axis.
    axis: int | None = None

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest integer."""
        lowest = -(2 ** (self.bits - 1)) if self.is_signed else 0
        return lowest, lowest + 2**self.bits - 1


@dataclass(frozen=True)
class EncodingsFile:
    name: str
    version: str
    # None is an entry that keeps its tensor in float.
    tensors: dict[str, Encoding | None]


class _Unsupported(Exception):
    """An entry is sound, and describes something that is not applied here."""


def file_for(model: Path, settings: Settings) -> Path | None:
    """Return the file that --encodings names, or else the one of the model's name beside it."""
    if settings.encodings is not None:
        return Path(settings.encodings) if settings.encodings != NONE else None
    beside = model.with_suffix(".encodings")
    return beside if beside.is_file() else None


def not_applied(model: Path, settings: Settings, why: str) -> list[str]:
    """For a model that takes no encodings: refuse --encodings, or return a warning of a file beside it."""
    if settings.encodings:
        raise UsageError(f"--encodings is for a float .onnx model, and {model.name} {why}. Drop it.")
    beside = file_for(model, settings)
    return [f"{beside.name} was not applied: {model.name} {why}"] if beside else []


def read(path: Path) -> EncodingsFile:
    """Read every entry, and refuse the file if one of them cannot be applied."""
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
        # The first format, 0.4.0, had no version.
        version = str(document.get("version", "0.4.0"))
        entries = list(_entries(document, version))
    except _Unsupported as error:
        raise UsageError(f"{path.name} {error}.") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path.name} is not a whole AIMET encodings file: {_problem(error)}. Export it again."
        ) from None

    tensors: dict[str, Encoding | None] = {}
    for name, entry, is_parameter in entries:
        if name in tensors:
            raise UsageError(f"{path.name} has two entries for {name}. Remove one.")
        try:
            tensors[name] = _encoding(entry, version, is_parameter=is_parameter)
        except _Unsupported as error:
            raise UsageError(f"{path.name}: {name} {error}, which is not supported. {_INSTEAD}") from None
        except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
            raise UsageError(
                f"{path.name}: the entry for {name} is not in the format {version}: {_problem(error)}. "
                "Mend it, or export the file again."
            ) from None
    return EncodingsFile(path.name, version, tensors)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's reader would keep the last of two entries for one tensor, and say nothing."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise _Unsupported(f"has two entries for {name}. Remove one")
        members[name] = value
    return members


def _problem(error: Exception) -> str:
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def _entries(document: dict[str, Any], version: str) -> Iterator[tuple[str, Any, bool]]:
    """Yield each tensor's name, its entry, and whether the file lists it among the parameters."""
    if version.startswith("2."):
        yield from ((str(entry["name"]), entry, False) for entry in document["encodings"])
        return
    if not version.startswith(("0.", "1.")):
        raise _Unsupported(f"has the format {version}. Export it with encoding_version='2.0.0' or '1.0.0'")
    for section in ("activation_encodings", "param_encodings"):
        listed = document[section]
        if isinstance(listed, dict) != version.startswith("0."):
            raise ValueError(f"its {section} are not laid out as the format {version} has them")
        named = listed.items() if isinstance(listed, dict) else ((entry["name"], entry) for entry in listed)
        yield from ((str(name), entry, section == "param_encodings") for name, entry in named)


def _encoding(entry: Any, version: str, *, is_parameter: bool) -> Encoding | None:
    if version.startswith("2."):
        return _from_version_2(entry)
    if version.startswith("0."):
        entry = _as_version_1(entry)
    return _from_version_1(entry, is_parameter=is_parameter)


def _as_version_1(channels: list[dict[str, Any]]) -> dict[str, Any]:
    """Version 0.6.1 has a whole entry for each channel."""
    if not isinstance(channels, list) or len({channel["bitwidth"] for channel in channels}) != 1:
        raise ValueError("it must be a list of channels that have one bitwidth")
    first = channels[0]
    entry = {"bw": first["bitwidth"], "dtype": first.get("dtype", "int"), "enc_type": "PER_CHANNEL"}
    if entry["dtype"].upper() == "INT":
        entry["is_sym"] = str(first.get("is_symmetric")).lower() == "true"
        entry |= {field: [channel[field] for channel in channels] for field in ("scale", "offset")}
    return entry


def _from_version_1(entry: dict[str, Any], *, is_parameter: bool) -> Encoding | None:
    bits, kind = int(entry["bw"]), entry["dtype"].upper()
    if kind == "FLOAT" and bits in (16, 32):
        return None
    if kind != "INT":
        raise _Unsupported(f"has the dtype {kind} with {bits} bits")
    if entry["enc_type"] not in ("PER_TENSOR", "PER_CHANNEL"):
        raise _Unsupported(f"has a block encoding ({entry['enc_type']})")
    # The offset is that of unsigned integers, even where it is symmetric: float = (integer + offset) * scale.
    zero_point = -(np.array(entry["offset"], float) + np.array(entry.get("zero_point_shift", 0), float))
    middle = 2 ** (bits - 1)
    # As in AIMET's own QDQ models, symmetric weights are signed, and activations never are.
    is_signed = bits == 32 or (is_parameter and bool(entry.get("is_sym")) and (zero_point == middle).all())
    if is_signed:
        zero_point = zero_point - middle
    return _checked(Encoding(bits, bool(is_signed), np.array(entry["scale"], float), zero_point))


def _from_version_2(entry: dict[str, Any]) -> Encoding | None:
    dtype = entry["output_dtype"]
    if dtype in ("float16", "float32") and "y_scale" not in entry:
        return None
    if not (integer := re.fullmatch(r"(u?)int(\d+)", dtype)):
        raise _Unsupported(f"has the dtype {dtype}")
    if entry.get("block_size") or "per_block_int_scale" in entry or isinstance(entry["y_scale"], dict):
        raise _Unsupported("has a block encoding")
    scale = np.array(entry["y_scale"], float)
    given = entry.get("y_zero_point")
    zero_point = np.zeros_like(scale) if given is None else np.array(given, float)
    axis = None if entry.get("axis") is None else int(entry["axis"])
    return _checked(Encoding(int(integer[2]), not integer[1], scale, zero_point, axis))


def _checked(encoding: Encoding) -> Encoding:
    """Return the encoding with the dtypes and shapes that QuantizeLinear takes."""
    if encoding.bits not in _BITS or (encoding.bits == 32 and not encoding.is_signed):
        raise _Unsupported(f"has {'' if encoding.is_signed else 'unsigned '}integers of {encoding.bits} bits")
    with np.errstate(over="ignore"):
        scale, zero_point = encoding.scale.astype(np.float32).ravel(), encoding.zero_point.ravel()
    if not scale.size or scale.size != zero_point.size:
        raise ValueError(f"it has {scale.size} scale(s) and {zero_point.size} offset(s)")
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise ValueError("a scale must be a number above 0")
    lowest, highest = encoding.limits
    if not ((zero_point >= lowest) & (zero_point <= highest)).all():
        raise ValueError(f"its offset puts zero outside the range of {encoding.bits} bits")
    if (zero_point % 1).any():
        raise _Unsupported("has an offset that is not a whole number")
    shape = () if scale.size == 1 else scale.shape
    whole = zero_point.astype(np.int64).reshape(shape)
    return Encoding(encoding.bits, encoding.is_signed, scale.reshape(shape), whole, encoding.axis)
