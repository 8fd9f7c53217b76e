"""Names the usual cause of a node's error, and the node where that cause starts. Runs in the child."""

import math
from collections.abc import Callable, Collection, Mapping

import torch

from suite.explain.layers import Cause, Culprit
from suite.graph.nodes import Step
from suite.graph.taps import Taps, Values
from suite.judge.outputs import FP16_MAX

# The largest channel over the median one, from which they cannot share a scale.
_UNEVEN, _UNEVEN_WEIGHTS = 12.0, 8.0
_FILL, _PAST_CALIBRATION = 100.0, 1.5
# Below this, fp16's rounding explains no node's own error.
_ROUNDING_DB = 35.0


def peak(tensor: torch.Tensor) -> float:
    sizes = tensor.abs()[~tensor.isnan()] if tensor.is_floating_point() else tensor.new_empty(0)
    return float(sizes.max()) if sizes.numel() else 0.0


def _unevenness(tensor: torch.Tensor) -> tuple[float, int, int]:
    """The most by which one channel exceeds the median one; its axis, and its position."""
    found = [(1.0, 0, 0)]
    for axis, size in enumerate(tensor.shape if tensor.is_floating_point() and tensor.numel() else ()):
        sizes = tensor.abs().movedim(axis, 0).reshape(size, -1).amax(1)
        if (live := sizes[sizes > 0]).numel() > 2:
            found.append((float(live.max() / live.median()), axis, int(sizes.argmax())))
    # An outlier in one channel is in every row, and so stands out on that axis alone.
    return max(found)


def fill_of(tensor: torch.Tensor) -> float | None:
    """A negative value that several places hold, and that dwarfs all the others."""
    if (size := peak(tensor)) < _FILL:
        return None
    filled = tensor.abs() >= 0.9 * size
    is_fill = size > _FILL * peak(tensor[~filled]) and (filled.sum() > 1 or size > FP16_MAX)
    return -size if is_fill and (tensor[filled] < 0).all() else None


class Diagnosis:
    def __init__(
        self,
        taps: Taps,
        exact: Values,
        calibrated: Mapping[str, float],
        bits: int | None,
        simulated: Collection[str],
    ) -> None:
        """`calibrated` has each value's peak over the calibration data, where that is other data."""
        self._taps, self._exact, self._calibrated, self._bits = taps, exact, calibrated, bits
        self._simulated = simulated
        self._makers = {name: step for step in taps.steps for name in step.results}

    def makers_of(self, step: Step) -> list[Step]:
        return [self._makers[name] for name in dict.fromkeys(step.reads()) if name in self._makers]

    def of(self, step: Step, own_db: float, on_backend: bool) -> Culprit:
        """`on_backend` says that the simulation does not explain the error."""
        floats = [
            name for name in step.results if name in self._exact and self._exact[name].is_floating_point()
        ]
        value = max(floats, key=self._peak)
        found = self._mask(step, value) or (
            self._on_backend(step, value, own_db)
            if on_backend or not self._bits
            else self._quantized(step, value)
        )
        cause, start, detail = found or (
            Cause.ROUNDING,
            [step],
            f"its rounding gives {own_db:.0f} dB",
        )
        return Culprit(cause=cause, nodes=[each.name for each in start], detail=detail)

    def _peak(self, name: str) -> float:
        return peak(self._exact[name]) if name in self._exact else 0.0

    def _path(self, step: Step, carries: Callable[[str], bool]) -> list[Step]:
        """From the first node whose value has the trouble, down to `step`."""
        path = [step]
        while sources := [
            e for e in path[0].reads() if e in self._makers and e in self._taps.varying and carries(e)
        ]:
            path.insert(0, self._makers[max(sources, key=self._peak)])
        return path

    def _spread(self, step: Step, carries: Callable[[str], bool]) -> list[Step]:
        """From where the trouble starts, every node whose value has it too."""
        found = self._path(step, carries)[:1]
        for each in self._taps.steps:
            if each not in found and any(map(carries, each.results)):
                found += [each] * any(maker in found for maker in self.makers_of(each))
        return found

    def _has_fill(self, name: str) -> bool:
        return name in self._taps.varying and name in self._exact and fill_of(self._exact[name]) is not None

    def _mask(self, step: Step, value: str) -> tuple[Cause, list[Step], str] | None:
        if not self._bits or not (held := list(filter(self._has_fill, [value, *step.reads()]))):
            return None
        steps, size = self._spread(step, self._has_fill), self._peak(held[0])
        tensors = [self._exact[name] for each in steps for name in each.results if self._has_fill(name)]
        rest = max((peak(each[each > -0.9 * size]) for each in tensors), default=0.0)
        count = round(max(2 * rest / size * 2**self._bits, 1)) if rest < size < math.inf else 1
        gets = f"{count} quantization step{'s' * (count != 1)}"
        return Cause.MASK, steps, f"a mask's fill is {-size:.3g}, so the values beside it get {gets}"

    def _on_backend(self, step: Step, value: str, own_db: float) -> tuple[Cause, list[Step], str] | None:
        if (largest := max(map(self._peak, [value, *step.reads()]))) > FP16_MAX:
            path = self._spread(step, lambda name: self._peak(name) > FP16_MAX)
            return Cause.OVERFLOW, path, f"values reach {largest:.3g}, and fp16 holds {FP16_MAX:.0f}"
        if own_db > _ROUNDING_DB:
            return None
        squares = f". Its inputs reach {largest:.3g}, so a sum of squares in it may overflow" * (
            largest**2 > FP16_MAX
        )
        return (
            Cause.BACKEND,
            [step],
            f"the backend computes it at {own_db:.0f} dB from the values it is given{squares}",
        )

    def _quantized(self, step: Step, value: str) -> tuple[Cause, list[Step], str] | None:
        assert self._bits
        # A graph's input is quantized for its first reader, which so takes that error as its own.
        given = [name for name in step.reads() if name in self._exact and name not in self._makers]
        for name in (*given, value):
            if self._is_past_calibration(name):
                path = self._path(step, self._is_past_calibration)
                size, seen = self._peak(name), self._calibrated[name]
                what = f"values reach {size:.3g}, and calibration saw {seen:.3g} at most"
                return Cause.CALIBRATION, path, f"{what}, so they are clipped"
        for name in (value, *given):
            if not (tensor := self._exact[name]).is_floating_point():
                continue
            size, one_step = self._peak(name), self._peak(name) / (2**self._bits - 1)
            ratio, axis, position = _unevenness(tensor)
            if ratio >= _UNEVEN * 2 ** (self._bits - 8) / 4 and ratio >= _UNEVEN:
                path = self._path(step, lambda each, size=size: self._has_outlier(each, size))  # type: ignore[misc]
                where = f"channel {position} of axis {axis} is {ratio:.0f} times as large as the median one"
                return (
                    Cause.OUTLIER,
                    path,
                    f"{where}, which so gets {max(size / ratio / one_step, 1):.0f} quantization steps",
                )
        # A node that was fused into this one had no tap, so its error shows here.
        fused = [step]
        for each in fused:
            fused += [e for e in self.makers_of(each) if e.name not in self._simulated and e not in fused]
            weights = [w for name in each.reads() if (w := self._constant(name)) is not None and w.ndim > 1]
            if (ratio := max((_unevenness(w)[0] for w in weights), default=0.0)) >= _UNEVEN_WEIGHTS:
                what = f"one channel of its weights is {ratio:.0f} times as large as the median one"
                return Cause.WEIGHTS, [step] if each is step else [each, step], what
        return None

    def _is_past_calibration(self, name: str) -> bool:
        return name in self._calibrated and self._peak(name) > _PAST_CALIBRATION * self._calibrated[name]

    def _has_outlier(self, name: str, size: float) -> bool:
        return self._peak(name) >= size / 32 and _unevenness(self._exact[name])[0] >= _UNEVEN

    def _constant(self, name: str) -> torch.Tensor | None:
        return None if name in self._taps.varying else self._exact.get(name, self._taps.constant(name))
