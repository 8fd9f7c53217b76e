"""Decodes an image or a sound file into the one form that every processor takes.

Each library is imported where it is used, so that a model of text needs neither.
"""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from suite.core.errors import UsageError
from suite.sources.hub_source import INSTALL_EXTRA

IMAGE_SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp",
)  # fmt: skip
SOUND_SUFFIXES = (".aif", ".aiff", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".wav")
# No more of a sound is used than this. One more second is read, which shows that a sound was longer.
LONGEST_SOUND_SECONDS = 120


def needed(module: str, package: str) -> ModuleType:
    """Import a module of the `pretrained` extra, or say that its package is missing."""
    try:
        return import_module(module)
    except ImportError:
        raise UsageError(
            f"this model needs the package {package}, which is missing. {INSTALL_EXTRA}"
        ) from None


def read_image(file: Path) -> Any:
    """Return an image as a viewer shows it: upright, in RGB, and white where it is transparent."""
    pillow, operations = needed("PIL.Image", "pillow"), needed("PIL.ImageOps", "pillow")
    try:
        with pillow.open(file) as stored:
            image = operations.exif_transpose(stored)
        if image.mode.startswith("I;16"):
            # Pillow's own conversion would clip every value above 255 to white.
            image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        if not image.has_transparency_data:
            return image.convert("RGB")
        white = pillow.new("RGBA", image.size, "white")
        return pillow.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, SyntaxError, pillow.DecompressionBombError) as error:
        raise UsageError(f"cannot read the image {file} ({error}). Replace it or remove it.") from None


def read_sound(file: Path, sampling_rate: int) -> np.ndarray:
    """Return the mean of a sound's channels, in float32 and at this sampling rate."""
    soundfile = needed("soundfile", "soundfile")
    try:
        with file.open("rb") as stream, soundfile.SoundFile(stream) as sound:
            stored_rate = sound.samplerate
            channels = sound.read((LONGEST_SOUND_SECONDS + 1) * stored_rate, dtype="float32", always_2d=True)
    except (OSError, soundfile.LibsndfileError) as error:
        cause = getattr(error, "error_string", None) or getattr(error, "strerror", "")
        raise UsageError(
            f"cannot read the sound {file} ({cause.rstrip('.')}). Replace it or remove it."
        ) from None
    if not channels.size or not np.isfinite(channels).all():
        raise UsageError(f"{file} is empty, or holds values that are no numbers. Replace it or remove it.")
    resample = import_module("scipy.signal").resample_poly
    return resample(channels.mean(axis=1), sampling_rate, stored_rate).astype(np.float32)
