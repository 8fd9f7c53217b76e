"""Reads --data, and splits it into the samples that calibrate a quantizer and those that are judged."""

import random
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np

from suite.core.errors import UsageError
from suite.core.fingerprints import visible_files
from suite.records.runs import Settings
from suite.sources.pretrained import built_in, media

# The names in --dim that set the most samples to judge and to calibrate on, with their defaults.
# The simulator takes seconds for each judged sample. Twenty is the fewest on which one miss leaves 95%.
SAMPLE_LIMITS = {"samples": 20, "calibration": 32}
_LARGEST_TEXT_FILE = 256 * 2**20
_TABLE_SUFFIXES = (".csv", ".json", ".jsonl")


class Modality(StrEnum):
    """The kind of raw data that a model takes."""

    TEXT = "text"
    IMAGE = "images"
    AUDIO = "sound"


_SUFFIXES = {Modality.IMAGE: media.IMAGE_SUFFIXES, Modality.AUDIO: media.SOUND_SUFFIXES}
_WANTED = {
    Modality.TEXT: "a UTF-8 text file with one sample a line",
    Modality.IMAGE: "a folder of images, such as .jpg or .png files",
    Modality.AUDIO: "a folder of sound files, such as .wav, .flac or .mp3 files",
}


@dataclass(frozen=True, eq=False)
class RawSample:
    """One line of text, one image or one sound."""

    # What the user knows the sample by: the line itself, or the file's path inside --data.
    name: str
    read: Callable[[str], Any]

    @property
    def value(self) -> Any:
        """A str, a PIL image in RGB, or one channel of float32 sound at the rate that was asked for.

        A file is decoded each time, because a few dozen photos from a phone would fill gigabytes.
        """
        return self.read(self.name)


@dataclass(frozen=True, kw_only=True)
class SampleSplit:
    """Two lists that share no sample. Neither is empty, and each is in the order of the data."""

    calibration: Sequence[RawSample]
    judged: Sequence[RawSample]
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class _Listing:
    """The samples of some data. A file is decoded only if it is chosen."""

    names: Sequence[str]
    read: Callable[[str], Any]
    warnings: Sequence[str] = ()


def content_of(sample: RawSample) -> Hashable:
    """Return a value that is equal for two samples only if they hold the same text, pixels or sound."""
    value = sample.value
    return value if isinstance(value, str) else hash(np.asarray(value).tobytes())


def read_samples(
    settings: Settings,
    modality: Modality,
    sampling_rate: int = 0,
    identity: Callable[[RawSample], Hashable] = content_of,
    built_in_lines: Sequence[str] = built_in.SENTENCES,
) -> SampleSplit:
    """Read and split --data, or the built-in samples if there is none.

    Samples with the same `identity` count as one. A caller that cuts samples short gives one that tells
    what the model will see, so that two lines with the same start cannot land on both sides.
    """
    most_judged, most_calibration = (settings.dims.get(*limit) for limit in SAMPLE_LIMITS.items())
    if settings.data:
        listing = _users_listing(settings.data, modality, sampling_rate)
    else:
        listing = _built_in_listing(modality, sampling_rate, built_in_lines)

    # Data is often sorted or alternates by class, so neither its start nor every other line is a fair sample.
    positions = list(range(len(listing.names)))
    random.Random(settings.seed).shuffle(positions)
    enough = most_calibration + max(most_judged, most_calibration)
    drawn, repeats = _draw(listing, positions, identity, enough)

    calibration_count = min(most_calibration, len(drawn) // 2)
    calibration = _in_order(drawn[:calibration_count])
    judged = _in_order(drawn[calibration_count:][:most_judged])
    warnings = list(listing.warnings)
    if repeats:
        warnings.append(f"samples that give the model the same input count once, which left out {repeats}")
    if len(calibration) + len(judged) + repeats < len(positions) and "samples" not in settings.dims:
        warnings.append(
            f"{len(judged)} of the {len(positions)} samples were drawn to be judged. "
            "Give --dim samples=N to judge more"
        )
    if not calibration:
        spare = _built_in_listing(modality, sampling_rate, built_in_lines)
        others, _ = _draw(spare, range(len(spare.names)), identity, most_calibration + 1)
        calibration = [sample for _, sample in others if identity(sample) != identity(judged[0])]
        calibration = calibration[:most_calibration]
        warnings.append(
            "there is one sample, which was judged, so built-in samples were used for calibration"
        )
    if not calibration:
        raise UsageError("every sample gives the model the same input. Check its processor, and --dim.")
    return SampleSplit(calibration=calibration, judged=judged, warnings=warnings)


def _draw(
    listing: _Listing, positions: Sequence[int], identity: Callable[[RawSample], Hashable], count: int
) -> tuple[list[tuple[int, RawSample]], int]:
    """Return the first `count` different samples with their positions, and how many repeats were skipped."""
    drawn: dict[Hashable, tuple[int, RawSample]] = {}
    repeats = 0
    for position in positions:
        if len(drawn) == count:
            break
        sample = RawSample(listing.names[position], listing.read)
        if drawn.setdefault(identity(sample), (position, sample))[0] != position:
            repeats += 1
    return list(drawn.values()), repeats


def _in_order(drawn: Sequence[tuple[int, RawSample]]) -> list[RawSample]:
    return [sample for _, sample in sorted(drawn, key=lambda numbered: numbered[0])]


def _built_in_listing(modality: Modality, sampling_rate: int, lines: Sequence[str]) -> _Listing:
    """List the samples that stand in for --data, with the warning that they do."""
    advice = "Give --data with samples like those that the model will get"
    if modality is Modality.TEXT:
        warning = f"there is no --data, so built-in English sentences were used. {advice}"
        return _Listing(lines, str, [warning])
    is_image = modality is Modality.IMAGE
    files = built_in.photos() if is_image else built_in.speech()
    description = (
        "scikit-image's sample photos" if is_image else "built-in clips of synthesized English speech"
    )
    warning = f"there is no --data, so {description} were used. {advice}"
    return _Listing(list(files), lambda name: _decoded(files[name], modality, sampling_rate), [warning])


def _users_listing(data: str, modality: Modality, sampling_rate: int) -> _Listing:
    """List the samples of --data, and refuse data of another kind than the model takes."""
    path = Path(data)
    if modality is Modality.TEXT:
        return _lines_of(path)
    all_files = visible_files(path) if path.is_dir() else {path.name: path}
    files = {name: file for name, file in all_files.items() if file.suffix.lower() in _SUFFIXES[modality]}
    if not files:
        raise _wrong_kind(path, modality, f"holds no {modality}")
    warnings = []
    if others := [name for name in all_files if name not in files]:
        warnings.append(f"files that are not {modality} were left out of --data: {_some_of(others)}")
    return _Listing(list(files), lambda name: _decoded(files[name], modality, sampling_rate), warnings)


def _some_of(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"


def _decoded(file: Path, modality: Modality, sampling_rate: int) -> Any:
    return media.read_image(file) if modality is Modality.IMAGE else media.read_sound(file, sampling_rate)


def _lines_of(file: Path) -> _Listing:
    """List the different lines of a text file that are not blank."""
    if file.is_dir():
        raise _wrong_kind(file, Modality.TEXT, "is a folder")
    if file.stat().st_size > _LARGEST_TEXT_FILE:
        raise UsageError(f"--data {file} is over {_LARGEST_TEXT_FILE >> 20} MiB. Give some of its lines.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise _wrong_kind(file, Modality.TEXT, "is not UTF-8 text") from None
    except OSError as error:
        raise UsageError(f"cannot read --data {file}: {error.strerror}. Check the file.") from None
    if "\0" in text:
        raise _wrong_kind(file, Modality.TEXT, "is not UTF-8 text")
    lines = list(dict.fromkeys(_filled_lines(text)))
    if not lines:
        raise _wrong_kind(file, Modality.TEXT, "is empty")
    warnings = []
    if file.suffix.lower() in _TABLE_SUFFIXES:
        warnings.append(f"each line of {file.name} was read as plain text, with any other fields that it has")
    return _Listing(lines, str, warnings)


def _filled_lines(text: str) -> Iterator[str]:
    # `splitlines` would also split at characters that may stand inside a sample, such as a form feed.
    return filter(None, map(str.strip, text.split("\n")))


def _wrong_kind(path: Path, modality: Modality, problem: str) -> UsageError:
    return UsageError(f"the model takes {modality}, and --data {path} {problem}. Give {_WANTED[modality]}.")
