"""Splits a pair's samples into those that `tune` may use, and those that it holds back to verify on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from suite.records.identity import Identity

# With fewer different samples than this, half of them would be too few to calibrate or search on.
ENOUGH_SAMPLES = 4


class Obstacle(Enum):
    """Why no sample is held back."""

    TOO_FEW = auto()
    STATE = auto()
    SHAPES = auto()
    IN_CALIBRATION = auto()
    ALL_NEEDED = auto()
    UNKNOWN = auto()


@dataclass(frozen=True, kw_only=True)
class Split:
    """Divides a pair's calls, by their positions. Equal samples are always on the same side."""

    searched: Sequence[int]
    # These are held back, and checked first. If the recipe misses on them, the search takes them too.
    spare: Sequence[int] = ()
    # These are held back whatever happens.
    reserved: Sequence[int] = ()
    # Whether the model is quantized here with no calibration data of its own, and so on the searched samples.
    calibrates_on_inputs: bool = False
    obstacle: Obstacle | None = None

    @property
    def held_back(self) -> list[int]:
        return sorted([*self.spare, *self.reserved])

    def with_spare_searched(self) -> "Split":
        """Return the split in which the spare samples are no longer held back."""
        obstacle = None if self.reserved else Obstacle.ALL_NEEDED
        return replace(self, searched=sorted([*self.searched, *self.spare]), spare=(), obstacle=obstacle)


def split_samples(identity: Identity, *, quantizes: bool) -> Split:
    """Hold back every other one of the different samples, and none that the calibration data holds."""
    calibrates_on_inputs = quantizes and identity.calibration_samples is None
    calibrated = set(identity.calibration_samples or ()) if quantizes else set()
    different = list(dict.fromkeys(identity.samples))
    # Every other sample comes first, so that both sides span the data even if it is sorted.
    unseen = [sample for sample in [*different[1::2], *different[::2]] if sample not in calibrated]
    obstacle = _obstacle(identity, unseen)
    held_back = [] if obstacle else unseen[: len(different) // 2]
    # A float flow fits nothing to its samples, so there a fault on any of them may be mended.
    reserved = held_back[::2] if quantizes else []

    def positions(samples: set[str]) -> list[int]:
        return [position for position, sample in enumerate(identity.samples) if sample in samples]

    return Split(
        searched=positions(set(different) - set(held_back)),
        spare=positions(set(held_back) - set(reserved)),
        reserved=positions(set(reserved)),
        calibrates_on_inputs=calibrates_on_inputs,
        obstacle=obstacle,
    )


def _obstacle(identity: Identity, unseen: Sequence[str]) -> Obstacle | None:
    """Return why no sample can be held back, if so. `unseen` are those that calibration does not use."""
    if not identity.outputs:
        return Obstacle.UNKNOWN
    if identity.has_state:
        return Obstacle.STATE
    if identity.has_several_shapes:
        return Obstacle.SHAPES
    if not unseen:
        return Obstacle.IN_CALIBRATION
    if len(set(identity.samples)) < ENOUGH_SAMPLES:
        return Obstacle.TOO_FEW
    return None
