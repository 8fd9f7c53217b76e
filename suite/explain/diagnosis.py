"""Names the usual cause of a node's error, and the node where that cause starts. Runs in the child."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import torch

from suite.explain.batch_norms import folded_norms, folded_weight_of, layer_kind
from suite.explain.layers import Cause, Culprit
from suite.graph.nodes import Step
from suite.graph.taps import Taps, Values
from suite.judge.bounds import FP16_MAX

# From this ratio of the largest channel to the median one, the channels cannot share a scale.
_UNEVEN = 12.0
_UNEVEN_WEIGHTS = 8.0
# An outlier is followed back through the values that are at least this share of its size.
_OUTLIER_SHARE = 1 / 32
# A mask's fill is at least this large, and this many times as large as the values beside it.
_FILL = 100.0
# A value counts as the fill from this share of the fill's size, since scores may have been added to it.
_FILL_SHARE = 0.9
# A value is clipped badly once it is this many times the largest that calibration saw.
_PAST_CALIBRATION = 1.5
# Below this, fp16's rounding explains no node's own error.
_ROUNDING_DB = 35.0


def peak(tensor: torch.Tensor) -> float:
    """Return the largest size of any number in a float tensor, and 0 for any other tensor."""
    if not tensor.is_floating_point():
        return 0.0
    sizes = tensor.abs()[~tensor.isnan()]
    return float(sizes.max()) if sizes.numel() else 0.0


def fill_of(tensor: torch.Tensor) -> float | None:
    """Return a mask's fill, if the tensor has one: a repeated negative value that dwarfs all the others."""
    size = peak(tensor)
    if size < _FILL:
        return None
    filled = tensor.abs() >= _FILL_SHARE * size
    dwarfs_the_rest = size > _FILL * peak(tensor[~filled])
    is_deliberate = filled.sum() > 1 or size > FP16_MAX
    return -size if dwarfs_the_rest and is_deliberate and (tensor[filled] < 0).all() else None


def is_fill(tensor: torch.Tensor, fill: float) -> torch.Tensor:
    """Return a mask of the elements that hold this fill."""
    return tensor <= _FILL_SHARE * fill


def _peak_beside_fill(tensor: torch.Tensor) -> float:
    fill = fill_of(tensor)
    return peak(tensor if fill is None else tensor[~is_fill(tensor, fill)])


class _LargestChannel(NamedTuple):
    """A channel, and how many times as large it is as the median channel of its axis."""

    ratio: float
    axis: int
    position: int


def _largest_channel(tensor: torch.Tensor) -> _LargestChannel:
    """Return the channel that stands out most, on any axis."""
    largest = _LargestChannel(1.0, 0, 0)
    if not (tensor.is_floating_point() and tensor.numel()):
        return largest
    # An outlier in one channel is in every row, and so stands out on that axis alone.
    for axis, length in enumerate(tensor.shape):
        peaks = tensor.abs().movedim(axis, 0).reshape(length, -1).amax(1)
        nonzero = peaks[peaks > 0]
        if nonzero.numel() > 2:
            ratio = float(nonzero.max() / nonzero.median())
            largest = max(largest, _LargestChannel(ratio, axis, int(peaks.argmax())))
    return largest


def _culprit(cause: Cause, steps: Sequence[Step], detail: str) -> Culprit:
    return Culprit(cause=cause, nodes=[step.name for step in steps], detail=detail)


class Diagnosis:
    """Looks for each known cause of error in the float model's values. Values are given by their names."""

    def __init__(
        self,
        taps: Taps,
        exact: Values,
        calibrated_peaks: Mapping[str, float],
        bits: int | None,
        measured_nodes: Collection[str],
        float_nodes: Collection[str] = (),
        per_channel_layers: Collection[str] = (),
    ) -> None:
        """`bits` is the width of the flow's activations, and None in a float flow.

        `measured_nodes` have a tapped value. `float_nodes` are those that a recipe leaves unquantized.
        `per_channel_layers` are the kinds of layer whose weights have a scale for each channel already.
        """
        self._taps = taps
        self._exact = exact
        self._calibrated_peaks = calibrated_peaks
        self._bits = bits
        self._measured_nodes = measured_nodes
        self._float_nodes = set(float_nodes)
        self._per_channel_layers = per_channel_layers
        self._makers = {name: step for step in taps.steps for name in step.results}
        self._folded_norms = folded_norms(taps)
        # Each blamed node is followed back through the same values, so each value is looked at only once.
        self._peak = cache(self._peak_of)
        self._has_fill = cache(self._holds_a_fill)
        self._largest_channel = cache(lambda name: _largest_channel(exact[name]))

    def makers_of(self, step: Step) -> list[Step]:
        """Return the steps whose results this step reads."""
        return [self._makers[name] for name in dict.fromkeys(step.reads()) if name in self._makers]

    def of(self, step: Step, own_db: float, *, on_backend: bool) -> Culprit:
        """Return the cause of a step's own error. `on_backend` says that the simulation does not show it."""
        floats = [
            name for name in step.results if name in self._exact and self._exact[name].is_floating_point()
        ]
        result = max(floats, key=self._peak)
        culprit = self._mask(step, result, self._bits) if self._bits else None
        if self._bits and not (culprit or on_backend):
            culprit = self._mask_inside(step)
        if culprit:
            return culprit
        if on_backend or not self._bits:
            culprit = self._overflow_or_fault(step, result, own_db)
        else:
            culprit = self._quantization_loss(step, result, self._bits)
        return culprit or _culprit(
            Cause.ROUNDING, self._with_fused_layer(step), f"its rounding gives {own_db:.0f} dB"
        )

    def _mask(self, step: Step, result: str, bits: int) -> Culprit | None:
        """Blame a mask's fill in the step's result or inputs, which stretches their quantized range."""
        filled_values = [name for name in (result, *step.reads()) if self._has_fill(name)]
        if not filled_values:
            return None
        size = self._peak(filled_values[0])
        carriers = self._spread(step, self._has_fill)
        tensors = [
            self._exact[name] for carrier in carriers for name in carrier.results if self._has_fill(name)
        ]
        rest = max((peak(tensor[~is_fill(tensor, -size)]) for tensor in tensors), default=0.0)
        count = round(max(2 * rest / size * 2**bits, 1)) if rest < size < math.inf else 1
        share = "1 quantization step" if count == 1 else f"{count} quantization steps"
        detail = f"a mask's fill is {-size:.3g}, so the values beside it get {share}"
        return _culprit(Cause.MASK, carriers, detail)

    def _mask_inside(self, step: Step) -> Culprit | None:
        """Blame a mask's fill that shares a quantized range with other values inside a composite op."""
        if step.name in self._float_nodes:
            return None
        for tensor in self._taps.inside(step, self._exact):
            fill = fill_of(tensor)
            # The mask itself holds only its fill and zeros, and loses nothing.
            if fill is not None and (rest := peak(tensor[~is_fill(tensor, fill)])):
                detail = (
                    f"inside it, a mask's fill of {fill:.3g} sets the quantized range of values that reach "
                    f"only {rest:.3g}"
                )
                return Culprit(cause=Cause.MASK, nodes=[step.name], detail=detail, is_inside=True)
        return None

    def _overflow_inside(self, step: Step) -> Culprit | None:
        """Blame values past the range of fp16 inside a composite op. A mask's fill does no harm there."""
        inside = self._taps.inside(step, self._exact)
        largest = max(map(_peak_beside_fill, inside), default=0.0)
        if largest <= FP16_MAX:
            return None
        detail = f"values inside it reach {largest:.3g}, and fp16 holds {FP16_MAX:.0f}"
        return Culprit(cause=Cause.OVERFLOW, nodes=[step.name], detail=detail, is_inside=True)

    def _overflow_or_fault(self, step: Step, result: str, own_db: float) -> Culprit | None:
        """Blame values past the range of fp16, or else the backend if rounding cannot explain the error."""
        largest = max(self._peak(name) for name in (result, *step.reads()))
        if largest > FP16_MAX:
            carriers = self._spread(step, lambda name: self._peak(name) > FP16_MAX)
            detail = f"values reach {largest:.3g}, and fp16 holds {FP16_MAX:.0f}"
            return _culprit(Cause.OVERFLOW, carriers, detail)
        if own_db > _ROUNDING_DB:
            return None
        if culprit := self._overflow_inside(step):
            return culprit
        detail = f"the backend computes it at {own_db:.0f} dB from the values it is given"
        if largest**2 > FP16_MAX:
            detail += f". Its inputs reach {largest:.3g}, so a sum of squares in it may overflow"
        return _culprit(Cause.BACKEND, self._with_fused_layer(step), detail)

    def _quantization_loss(self, step: Step, result: str, bits: int) -> Culprit | None:
        """Blame the first that applies of narrow calibration, an outlier channel and uneven weights."""
        # A graph's input is quantized for its first reader, which so takes that error as its own.
        graph_inputs = [name for name in step.reads() if name in self._exact and name not in self._makers]
        return (
            self._narrow_calibration(step, [*graph_inputs, result])
            or self._outlier(step, [result, *graph_inputs], bits)
            or self._uneven_weights(step)
        )

    def _narrow_calibration(self, step: Step, values: Sequence[str]) -> Culprit | None:
        """Blame the first of these values that goes far past the range that it was calibrated to."""
        for name in values:
            if self._is_past_calibration(name):
                detail = (
                    f"values reach {self._peak(name):.3g}, and calibration saw "
                    f"{self._calibrated_peaks[name]:.3g} at most, so they are clipped"
                )
                return _culprit(Cause.CALIBRATION, self._path(step, self._is_past_calibration), detail)
        return None

    def _outlier(self, step: Step, values: Sequence[str], bits: int) -> Culprit | None:
        """Blame the first of these values in which one channel takes up most of the quantized range."""
        # More bits leave room for a larger outlier.
        least_ratio = max(_UNEVEN, _UNEVEN * 2 ** (bits - 8) / 4)
        for name in values:
            channel = _largest_channel(self._exact[name])
            if channel.ratio >= least_ratio:
                size = self._peak(name)
                step_size = size / (2**bits - 1)
                steps_of_the_median = max(size / channel.ratio / step_size, 1)
                detail = (
                    f"channel {channel.position} of axis {channel.axis} is {channel.ratio:.0f} times as "
                    f"large as the median one, which so gets {steps_of_the_median:.0f} quantization steps"
                )
                path = self._path(step, partial(self._has_outlier, size=size))
                return _culprit(Cause.OUTLIER, path, detail)
        return None

    def _uneven_weights(self, step: Step) -> Culprit | None:
        """Blame weights whose channels differ too much to share a scale."""
        for owner in self._with_fused_steps(step):
            if layer_kind(owner) in self._per_channel_layers:
                return None
            weights = [tensor for tensor in self._constants_of(owner) if tensor.ndim > 1]
            norm = self._folded_norms.get(owner.name)
            folded = (
                folded_weight_of(owner, weights[0], self._constants_of(norm)) if norm and weights else None
            )
            if folded is not None:
                weights = [folded]
            ratio = max((_largest_channel(weight).ratio for weight in weights), default=0.0)
            if ratio >= _UNEVEN_WEIGHTS:
                detail = f"one channel of its weights is {ratio:.0f} times as large as the median one"
                if folded is not None:
                    detail = f"with its batch norm folded in, {detail}"
                return _culprit(Cause.WEIGHTS, [step] if owner is step else [owner, step], detail)
        return None

    def _with_fused_layer(self, step: Step) -> list[Step]:
        """Return `[layer, step]` if a convolution or a linear layer is fused into the step, else `[step]`."""
        layer = next(filter(layer_kind, self._with_fused_steps(step)), step)
        return [step] if layer is step else [layer, step]

    def _with_fused_steps(self, step: Step) -> Iterator[Step]:
        """Yield the step, and then those fused into it. They had no tap, so their error shows in this one."""
        waiting = deque([step])
        visited = {step.name}
        while waiting:
            current = waiting.popleft()
            yield current
            for maker in self.makers_of(current):
                if maker.name not in self._measured_nodes and maker.name not in visited:
                    visited.add(maker.name)
                    waiting.append(maker)

    def _path(self, step: Step, has_trouble: Callable[[str], bool]) -> list[Step]:
        """Return the steps from the first whose result has the trouble down to `step`."""
        path = [step]
        while True:
            computed = [name for name in path[0].reads() if name in self._makers]
            troubled = [name for name in computed if name in self._taps.varying and has_trouble(name)]
            if not troubled:
                return path
            path.insert(0, self._makers[max(troubled, key=self._peak)])

    def _spread(self, step: Step, has_trouble: Callable[[str], bool]) -> list[Step]:
        """Return the step where the trouble of `step` starts, and every step whose result inherits it."""
        first = self._path(step, has_trouble)[0]
        carriers = {first.name: first}
        for candidate in self._taps.steps:
            inherits = any(maker.name in carriers for maker in self.makers_of(candidate))
            if inherits and any(map(has_trouble, candidate.results)):
                carriers.setdefault(candidate.name, candidate)
        return list(carriers.values())

    def _peak_of(self, name: str) -> float:
        return peak(self._exact[name]) if name in self._exact else 0.0

    def _holds_a_fill(self, name: str) -> bool:
        return name in self._taps.varying and name in self._exact and fill_of(self._exact[name]) is not None

    def _is_past_calibration(self, name: str) -> bool:
        calibrated_peak = self._calibrated_peaks.get(name)
        return calibrated_peak is not None and self._peak(name) > _PAST_CALIBRATION * calibrated_peak

    def _has_outlier(self, name: str, size: float) -> bool:
        """Tell whether a value has an outlier channel that could have grown into one of this size."""
        is_large = self._peak(name) >= size * _OUTLIER_SHARE
        return is_large and self._largest_channel(name).ratio >= _UNEVEN

    def _constants_of(self, step: Step) -> list[torch.Tensor]:
        return [tensor for name in step.reads() if (tensor := self._constant(name)) is not None]

    def _constant(self, name: str) -> torch.Tensor | None:
        """Return a value that is stored, or computed only from stored ones. Any other gives None."""
        if name in self._taps.varying:
            return None
        return self._exact.get(name, self._taps.constant(name))
