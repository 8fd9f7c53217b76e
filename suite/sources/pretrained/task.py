"""A task: how a model's raw data becomes inputs, and what it means for two outputs to be the same answer."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from suite.records.answers import Disagreement, Tally
from suite.sources.pretrained import built_in
from suite.sources.pretrained.checkpoint import Pretrained
from suite.sources.pretrained.inputs import PREPROCESSORS, Preprocessor, ProcessedSample

# One call's outputs without their padding, by transformers' names for them, such as "logits".
NamedOutputs = Mapping[str, np.ndarray]
NOT_A_NUMBER = "NaN or infinity"


class Task:
    """The task of a model whose answer is not known. A subclass gives each sample an answer."""

    # The name that results store, and the plural of what `agreement` is a share of.
    name = "unknown"
    unit = "samples"
    # The outputs that the answer is read from.
    reads: Sequence[str] = ("logits",)
    # What an empty answer lacks, for a task that has such answers.
    empty_answer = ""
    # The lines that a model of text gets where there is no --data.
    built_in_lines: Sequence[str] = built_in.SENTENCES

    def __init__(self, pretrained: Pretrained) -> None:
        self.pretrained = pretrained

    def preprocessor(self, dims: Mapping[str, int]) -> Preprocessor:
        """Return what turns this task's raw samples into inputs, at the sizes that --dim gives."""
        return PREPROCESSORS[self.pretrained.modality](self.pretrained, dims)

    def tally(
        self,
        samples: Sequence[ProcessedSample],
        floats: Sequence[NamedOutputs],
        others: Sequence[NamedOutputs],
    ) -> Tally:
        """Compare another model's answer to each sample with the float model's."""
        model = type(self.pretrained.model).__name__
        return Tally(warnings=[f"the task of {model} is not known, so there is no agreement of answers"])

    def constant_agreement(self, samples: Sequence[ProcessedSample], floats: Sequence[NamedOutputs]) -> float:
        """Return the agreement that a model would reach if it gave one answer whatever its input."""
        return 1.0

    def has_numbers(self, outputs: NamedOutputs) -> bool:
        """Say whether an answer can be read. The largest of some values means nothing if one is NaN."""
        # A model may rule a class out with minus infinity.
        return all((outputs[name] < np.inf).all() for name in self.reads if name in outputs)

    def label(self, index: int) -> str:
        """Return the name that the model's configuration gives a class."""
        return str((self.pretrained.model.config.id2label or {}).get(int(index), index))


class SampleTask(Task):
    """A task in which each sample has one answer, which does not depend on the other samples."""

    def answer(self, sample: ProcessedSample, outputs: NamedOutputs) -> Any:
        """Return a sample's answer, as data that `agrees` understands."""
        raise NotImplementedError

    def agrees(self, right: Any, other: Any) -> bool:
        return bool(right == other)

    def is_empty(self, answer: Any) -> bool:
        """Say whether a model that sees nothing at all would give this answer."""
        return bool(self.empty_answer) and not answer

    def in_words(self, sample: ProcessedSample, outputs: NamedOutputs, compared_with: NamedOutputs) -> str:
        """Write an answer for people. A long one shows the parts in which it differs from the other."""
        raise NotImplementedError

    def tally(
        self,
        samples: Sequence[ProcessedSample],
        floats: Sequence[NamedOutputs],
        others: Sequence[NamedOutputs],
    ) -> Tally:
        compared = 0
        disagreements = []
        for sample, right, other in zip(samples, floats, others, strict=True):
            if disagreement := self._disagreement(sample, right, other):
                disagreements.append(disagreement)
            if disagreement or not self.is_empty(self.answer(sample, right)):
                compared += 1
        return Tally(
            agreeing=compared - len(disagreements),
            compared=compared,
            disagreements=disagreements,
            warnings=self._empty_answer_warnings(len(samples) - compared, len(samples)),
        )

    def constant_agreement(self, samples: Sequence[ProcessedSample], floats: Sequence[NamedOutputs]) -> float:
        answers = [
            self.answer(sample, outputs)
            for sample, outputs in zip(samples, floats, strict=True)
            if self.has_numbers(outputs)
        ]
        filled = [answer for answer in answers if not self.is_empty(answer)]
        return self.most_alike(filled) / len(samples)

    def most_alike(self, answers: Sequence[Any]) -> int:
        """Count the most of these answers that any one answer agrees with."""
        return max(
            (sum(self.agrees(right, constant) for right in answers) for constant in answers), default=0
        )

    def _disagreement(
        self, sample: ProcessedSample, right: NamedOutputs, other: NamedOutputs
    ) -> Disagreement | None:
        """Return both answers in words, or None if they are the same answer."""
        if not (self.has_numbers(right) and self.has_numbers(other)):
            words = [
                self.in_words(sample, outputs, outputs) if self.has_numbers(outputs) else NOT_A_NUMBER
                for outputs in (right, other)
            ]
        elif self.agrees(self.answer(sample, right), self.answer(sample, other)):
            return None
        else:
            words = [self.in_words(sample, right, other), self.in_words(sample, other, right)]
        return Disagreement(sample=sample.name, float=words[0], backend=words[1])

    def _empty_answer_warnings(self, empty_count: int, sample_count: int) -> list[str]:
        if empty_count == sample_count:
            return [f"the float model gives no {self.empty_answer} for any sample, so there is no agreement"]
        if empty_count:
            return [
                f"agreement leaves out {empty_count} of the {sample_count} samples, for which the float "
                f"model gives no {self.empty_answer}"
            ]
        return []
