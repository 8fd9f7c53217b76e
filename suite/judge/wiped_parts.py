"""Finds a quiet part of an output that quantization wipes out, even in the simulation.

A backend cannot be held to such a part. Nearly every output has a few values that are too small to survive,
so the question is whether the part is a real quantity, such as the scores beside a detector's boxes.
"""

from dataclasses import dataclass

import numpy as np

from suite.judge.bounds import LOST_SIGNAL_DB
from suite.judge.part_errors import FEWEST_VALUES, QUIET_RATIO, Parts
from suite.judge.regions import Division, Mask
from suite.records.result import Region

# A part has lost its signal where the error's energy is over this share of its own.
_LOST_ENERGY_SHARE = 10 ** (-LOST_SIGNAL_DB / 10)
# This share of the output is a real part of it.
_REAL_SHARE = 0.25
# Every output has small values, so bands of size must hold more than that to be a real part.
_REAL_SHARE_OF_BANDS = 2 * _REAL_SHARE
# Neighbouring positions are rarely all quiet by chance, so a block of them may hold less.
_REAL_SHARE_OF_BLOCK = _REAL_SHARE / 8


@dataclass(frozen=True)
class WipedPart:
    """A part of which the simulation keeps no signal."""

    region: Region
    # Whether it is too much of the output to pass with a warning.
    is_large: bool


def wiped_part(parts: Parts) -> WipedPart | None:
    """Return the first large part that the simulation wipes out, or else the first slight one."""
    reference = parts.reference
    # Probabilities are mostly near zero by their nature, and losing that tail is no reason for doubt.
    is_probability = bool(reference.min() >= 0 and reference.max() <= 1)
    is_softmax = is_probability and any(
        np.allclose(reference.sum(axis), 1, atol=1e-2) for axis in range(reference.ndim)
    )
    first_slight = None
    for division in parts.divisions:
        is_lost = _is_quiet_and_lost(parts, division)
        if not is_lost.any():
            continue
        if division.is_by_size:
            wiped = _wiped_bands(division, is_lost, is_probability=is_probability)
        else:
            wiped = _wiped_positions(division, is_lost, is_softmax=is_softmax)
        if wiped and wiped.is_large:
            return wiped
        first_slight = first_slight or wiped
    return first_slight


def _is_quiet_and_lost(parts: Parts, division: Division) -> Mask:
    """Say of each part whether it is far quieter than the loudest, and drowned by the simulation's error."""
    energy = division.energies(parts.reference)
    error_energy = division.energies(parts.deviations[0])
    power = energy / np.maximum(division.counts, 1)
    is_quiet = power * QUIET_RATIO**2 < power.max()
    return (energy > 0) & (error_energy > _LOST_ENERGY_SHARE * energy) & is_quiet


def _wiped_bands(division: Division, is_lost: Mask, *, is_probability: bool) -> WipedPart | None:
    """Return all sizes up to the loudest band that is lost, unless the lost bands hold few values."""
    share = division.counts[is_lost].sum() / division.counts.sum()
    if share <= _REAL_SHARE:
        return None
    loudest_lost = int(np.flatnonzero(is_lost)[-1])
    region = Region(least=0.0, most=division.region_of_part(loudest_lost).most)
    return WipedPart(region, is_large=bool(share > _REAL_SHARE_OF_BANDS) and not is_probability)


def _wiped_positions(division: Division, is_lost: Mask, *, is_softmax: bool) -> WipedPart | None:
    """Return the lost positions of an axis, unless their values are few enough to be quiet by chance."""
    share = division.counts[is_lost].sum() / division.counts.sum()
    has_enough_values = division.counts.max() >= FEWEST_VALUES
    if not (has_enough_values or share > _REAL_SHARE):
        return None
    region, _ = division.region(is_lost)
    is_block = len(region.ranges) == 1 and has_enough_values and share > _REAL_SHARE_OF_BLOCK
    is_many = is_lost.sum() > 1 and (share >= _REAL_SHARE or is_block)
    is_real = bool(is_many or division.holds_channels)
    return WipedPart(region, is_large=is_real and not is_softmax)
