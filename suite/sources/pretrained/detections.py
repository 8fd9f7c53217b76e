"""The task of a model that finds objects in an image, each with a class and a box."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from suite.sources.pretrained.inputs import ProcessedSample
from suite.sources.pretrained.task import NamedOutputs, SampleTask

# A detection counts from this score on. Its partner may score a little less, so that an object which lies
# just at the threshold is no disagreement.
_LEAST_SCORE = 0.5
_LEAST_SCORE_OF_PARTNER = 0.4
# The least intersection over union of two boxes that show the same object, as in PASCAL VOC.
_LEAST_OVERLAP = 0.5
_OBJECTS_SHOWN = 3


@dataclass(frozen=True)
class _Detection:
    """One object. The box is its left, top, right and bottom, as shares of the image's width and height."""

    label: int
    score: float
    box: Sequence[float]

    @property
    def counts(self) -> bool:
        return self.score >= _LEAST_SCORE

    def is_same_object(self, other: "_Detection") -> bool:
        return self.label == other.label and _overlap(self.box, other.box) >= _LEAST_OVERLAP


class Detections(SampleTask):
    """The objects that the model's own processor reads from its outputs, in any order."""

    name = "detections"
    reads = ("logits", "pred_boxes")
    empty_answer = "detection"

    def answer(self, sample: ProcessedSample, outputs: NamedOutputs) -> list[_Detection]:
        tensors = SimpleNamespace(**{name: torch.tensor(values) for name, values in outputs.items()})
        (objects,) = self.pretrained.image_processor.post_process_object_detection(
            tensors, threshold=_LEAST_SCORE_OF_PARTNER, target_sizes=[(1, 1)]
        )
        columns = (objects[name].tolist() for name in ("labels", "scores", "boxes"))
        return sorted(map(_Detection, *columns), key=lambda detection: -detection.score)

    def agrees(self, right: Sequence[_Detection], other: Sequence[_Detection]) -> bool:
        return not (_without_partner(right, other) or _without_partner(other, right))

    def is_empty(self, answer: Sequence[_Detection]) -> bool:
        return not any(detection.counts for detection in answer)

    def in_words(self, sample: ProcessedSample, outputs: NamedOutputs, compared_with: NamedOutputs) -> str:
        own = self.answer(sample, outputs)
        count = sum(detection.counts for detection in own)
        summary = "1 object" if count == 1 else f"{count} objects"
        alone = _without_partner(own, self.answer(sample, compared_with))
        if not alone:
            return summary
        parts = [self._described(detection) for detection in alone[:_OBJECTS_SHOWN]]
        if len(alone) > _OBJECTS_SHOWN:
            parts.append(f"and {len(alone) - _OBJECTS_SHOWN} more")
        return f"{summary}; only here: {', '.join(parts)}"

    def _described(self, detection: _Detection) -> str:
        box = " ".join(f"{edge:.2f}" for edge in detection.box)
        return f"{self.label(detection.label)} ({detection.score:.0%}) at [{box}]"


def _without_partner(own: Sequence[_Detection], others: Sequence[_Detection]) -> list[_Detection]:
    """Return the detections that count and are left over, when as many as possible get a partner each."""
    counting = [detection for detection in own if detection.counts]
    fits = np.array([[detection.is_same_object(other) for other in others] for detection in counting])
    if not fits.size:
        return counting
    rows, columns = linear_sum_assignment(fits, maximize=True)
    matched = {row for row, column in zip(rows, columns, strict=True) if fits[row, column]}
    return [detection for row, detection in enumerate(counting) if row not in matched]


def _overlap(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the intersection of two boxes over their union."""
    shared = _area([*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:])])
    union = _area(first) + _area(second) - shared
    return shared / union if union else float(list(first) == list(second))


def _area(box: Sequence[float]) -> float:
    left, top, right, bottom = box
    return max(right - left, 0.0) * max(bottom - top, 0.0)
