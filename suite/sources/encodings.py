"""Finds and reads AIMET's .encodings files, in the formats 0.6.1, 1.0.0 and 2.0.0. Runs in the child."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from suite.core.errors import UsageError
from suite.records.runs import Settings

# As `Settings.encodings`, this says to apply none, not even the file beside the model.
NONE = ""
_SUPPORTED_BITS = (4, 8, 16, 32)
_ADVICE_IF_UNSUPPORTED = "Export a QDQ model with AIMET's to_onnx_qdq(), and check that."


@dataclass(frozen=True, eq=False)
class TensorEncoding:
    """How one tensor is quantized: float = (integer - zero_point) * scale."""

    bits: int
    is_signed: bool
    # Both arrays are scalars where a whole tensor has one scale, and else have one value for each channel.
    scale: np.ndarray
    zero_point: np.ndarray
    # Only the format 2.0.0 records the channels' axis.
    axis: int | None = None

    @property
    def is_per_channel(self) -> bool:
        return self.scale.ndim > 0

    @property
    def limits(self) -> tuple[int, int]:
        """Return the least and the greatest integer."""
        lowest = -(2 ** (self.bits - 1)) if self.is_signed else 0
        return lowest, lowest + 2**self.bits - 1


@dataclass(frozen=True)
class EncodingsFile:
    """What an .encodings file says of each tensor that it names."""

    name: str
    version: str
    # None is an entry that keeps its tensor in float.
    tensors: dict[str, TensorEncoding | None]


class _UnsupportedEncoding(Exception):
    """An entry is sound, and describes something that is not applied here."""


def file_for(model: Path, settings: Settings) -> Path | None:
    """Return the file that --encodings names, or else the one of the model's name beside it."""
    if settings.encodings is not None:
        return Path(settings.encodings) if settings.encodings != NONE else None
    beside = model.with_suffix(".encodings")
    return beside if beside.is_file() else None


def not_applied(model: Path, settings: Settings, why: str) -> list[str]:
    """Refuse --encodings for a model that takes none, or return a warning of a file beside that model.

    `why` follows the model's name in the message, as in "is compiled".
    """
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
    except _UnsupportedEncoding as error:
        raise UsageError(f"{path.name} {error}.") from None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{path.name} is not a whole AIMET encodings file: {_problem(error)}. Export it again."
        ) from None

    tensors: dict[str, TensorEncoding | None] = {}
    for name, entry, is_parameter in entries:
        if name in tensors:
            raise UsageError(f"{path.name} has two entries for {name}. Remove one.")
        try:
            tensors[name] = _encoding(entry, version, is_parameter=is_parameter)
        except _UnsupportedEncoding as error:
            raise UsageError(
                f"{path.name}: {name} {error}, which is not supported. {_ADVICE_IF_UNSUPPORTED}"
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
            raise UsageError(
                f"{path.name}: the entry for {name} is not in the format {version}: {_problem(error)}. "
                "Mend it, or export the file again."
            ) from None
    return EncodingsFile(path.name, version, tensors)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and refuse a repeated name, of which `json` would silently keep the last."""
    members: dict[str, Any] = {}
    for name, value in pairs:
        if name in members:
            raise _UnsupportedEncoding(f"has two entries for {name}. Remove one")
        members[name] = value
    return members


def _problem(error: Exception) -> str:
    """Put a parsing error in words. A KeyError's own text is only the missing key."""
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)


def _entries(document: dict[str, Any], version: str) -> Iterator[tuple[str, Any, bool]]:
    """Yield each tensor's name, its entry, and whether the file lists it among the parameters."""
    if version.startswith("2."):
        for entry in document["encodings"]:
            yield str(entry["name"]), entry, False
        return
    if not version.startswith(("0.", "1.")):
        raise _UnsupportedEncoding(
            f"has the format {version}. Export it with encoding_version='2.0.0' or '1.0.0'"
        )
    for section in ("activation_encodings", "param_encodings"):
        entries = document[section]
        is_parameter = section == "param_encodings"
        # The formats 0.x keep their entries by name, and 1.0.0 keeps a list of entries that each have one.
        is_by_name = isinstance(entries, dict)
        if is_by_name != version.startswith("0."):
            raise ValueError(f"its {section} are not laid out as the format {version} has them")
        named_entries = entries.items() if is_by_name else [(entry["name"], entry) for entry in entries]
        for name, entry in named_entries:
            yield str(name), entry, is_parameter


def _encoding(entry: Any, version: str, *, is_parameter: bool) -> TensorEncoding | None:
    """Read one entry of any format. None keeps the tensor in float."""
    if version.startswith("2."):
        return _from_version_2(entry)
    if version.startswith("0."):
        entry = _as_version_1(entry)
    return _from_version_1(entry, is_parameter=is_parameter)


def _as_version_1(channels: list[dict[str, Any]]) -> dict[str, Any]:
    """Merge an entry of the format 0.6.1, which is a list of channels, into one of the format 1.0.0."""
    if not isinstance(channels, list) or len({channel["bitwidth"] for channel in channels}) != 1:
        raise ValueError("it must be a list of channels that have one bitwidth")
    first = channels[0]
    entry = {"bw": first["bitwidth"], "dtype": first.get("dtype", "int"), "enc_type": "PER_CHANNEL"}
    if entry["dtype"].upper() == "INT":
        entry["is_sym"] = str(first.get("is_symmetric")).lower() == "true"
        entry |= {field: [channel[field] for channel in channels] for field in ("scale", "offset")}
    return entry


def _from_version_1(entry: dict[str, Any], *, is_parameter: bool) -> TensorEncoding | None:
    """Read an entry of the format 1.0.0."""
    bits = int(entry["bw"])
    kind = entry["dtype"].upper()
    if kind == "FLOAT" and bits in (16, 32):
        return None
    if kind != "INT":
        raise _UnsupportedEncoding(f"has the dtype {kind} with {bits} bits")
    if entry["enc_type"] not in ("PER_TENSOR", "PER_CHANNEL"):
        raise _UnsupportedEncoding(f"has a block encoding ({entry['enc_type']})")
    # The offset is that of unsigned integers, even where it is symmetric: float = (integer + offset) * scale.
    zero_point = -(np.array(entry["offset"], float) + np.array(entry.get("zero_point_shift", 0), float))
    middle = 2 ** (bits - 1)
    # As in AIMET's own QDQ models, symmetric weights are signed, and activations never are.
    is_symmetric = bool(entry.get("is_sym")) and bool((zero_point == middle).all())
    is_signed = bits == 32 or (is_parameter and is_symmetric)
    if is_signed:
        zero_point = zero_point - middle
    return _checked(TensorEncoding(bits, is_signed, np.array(entry["scale"], float), zero_point))


def _from_version_2(entry: dict[str, Any]) -> TensorEncoding | None:
    """Read an entry of the format 2.0.0, whose fields are those of a QuantizeLinear node."""
    dtype = entry["output_dtype"]
    if dtype in ("float16", "float32") and "y_scale" not in entry:
        return None
    integer_type = re.fullmatch(r"(?P<unsigned>u?)int(?P<bits>\d+)", dtype)
    if not integer_type:
        raise _UnsupportedEncoding(f"has the dtype {dtype}")
    if entry.get("block_size") or "per_block_int_scale" in entry or isinstance(entry["y_scale"], dict):
        raise _UnsupportedEncoding("has a block encoding")
    scale = np.array(entry["y_scale"], float)
    has_zero_point = entry.get("y_zero_point") is not None
    zero_point = np.array(entry["y_zero_point"], float) if has_zero_point else np.zeros_like(scale)
    axis = None if entry.get("axis") is None else int(entry["axis"])
    is_signed = not integer_type["unsigned"]
    return _checked(TensorEncoding(int(integer_type["bits"]), is_signed, scale, zero_point, axis))


def _checked(encoding: TensorEncoding) -> TensorEncoding:
    """Return the encoding with the dtypes and shapes that QuantizeLinear takes."""
    if encoding.bits not in _SUPPORTED_BITS or (encoding.bits == 32 and not encoding.is_signed):
        integers = "integers" if encoding.is_signed else "unsigned integers"
        raise _UnsupportedEncoding(f"has {integers} of {encoding.bits} bits")
    with np.errstate(over="ignore"):
        scale = encoding.scale.astype(np.float32).ravel()
    zero_point = encoding.zero_point.ravel()
    if not scale.size or scale.size != zero_point.size:
        raise ValueError(f"it has {scale.size} scale(s) and {zero_point.size} offset(s)")
    if not (np.isfinite(scale) & (scale > 0)).all():
        raise ValueError("a scale must be a number above 0")
    lowest, highest = encoding.limits
    if not ((zero_point >= lowest) & (zero_point <= highest)).all():
        raise ValueError(f"its offset puts zero outside the range of {encoding.bits} bits")
    if (zero_point % 1).any():
        raise _UnsupportedEncoding("has an offset that is not a whole number")
    shape = () if scale.size == 1 else scale.shape
    return replace(
        encoding, scale=scale.reshape(shape), zero_point=zero_point.astype(np.int64).reshape(shape)
    )
