"""The tasks whose answer is a choice among classes or tokens, for a whole sample or for parts of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from suite.records.answers import Disagreement, Tally, commonest_share
from suite.sources.pretrained import built_in
from suite.sources.pretrained.inputs import Preprocessor, ProcessedSample, TextPreprocessor
from suite.sources.pretrained.samples import Modality
from suite.sources.pretrained.task import NOT_A_NUMBER, NamedOutputs, SampleTask, Task

# An answer with many parts shows this many of those that differ.
_PARTS_SHOWN = 4
# The longest answer that a question can have, as in transformers' own pipeline.
_LONGEST_SPAN = 15


class _TakesPairs(Task):
    """A task whose lines may hold two texts with a tab between them."""

    def preprocessor(self, dims: Mapping[str, int]) -> Preprocessor:
        if self.pretrained.modality is Modality.TEXT:
            return TextPreprocessor(self.pretrained, dims, takes_pairs=True)
        return super().preprocessor(dims)


class Labels(_TakesPairs, SampleTask):
    """One class for a text, an image or a sound."""

    name = "labels"

    def answer(self, sample: ProcessedSample, outputs: NamedOutputs) -> int:
        return int(outputs["logits"].argmax())

    def in_words(self, sample: ProcessedSample, outputs: NamedOutputs, compared_with: NamedOutputs) -> str:
        logits = outputs["logits"].ravel().astype(np.float64)
        probability = 1 / np.exp(logits - logits.max()).sum()
        return f"{self.label(self.answer(sample, outputs))} ({probability:.0%})"


class LabelSets(_TakesPairs, SampleTask):
    """Every class whose own probability is over a half."""

    name = "label sets"
    empty_answer = "label"

    def answer(self, sample: ProcessedSample, outputs: NamedOutputs) -> list[int]:
        return np.flatnonzero(outputs["logits"] > 0).tolist()

    def in_words(self, sample: ProcessedSample, outputs: NamedOutputs, compared_with: NamedOutputs) -> str:
        return "; ".join(map(self.label, self.answer(sample, outputs))) or "no label"


class Ranking(_TakesPairs):
    """One score for a sample, as a reranker gives. The answer is the order that it puts the samples in."""

    name = "ranking"
    unit = "sample pairs"
    built_in_lines = built_in.PAIRS

    def tally(
        self,
        samples: Sequence[ProcessedSample],
        floats: Sequence[NamedOutputs],
        others: Sequence[NamedOutputs],
    ) -> Tally:
        right, other = ([outputs["logits"].item() for outputs in run] for run in (floats, others))
        pairs = [(a, b) for a, b in combinations(range(len(samples)), 2) if right[a] != right[b]]
        if not pairs:
            return Tally(
                warnings=["an order takes two judged samples with different scores, so there is no agreement"]
            )
        # A tie or a NaN fails this comparison, and so counts as another order.
        swapped = [(a, b) for a, b in pairs if not (right[a] - right[b]) * (other[a] - other[b]) > 0]
        disagreements = [
            Disagreement(sample=samples[moved].name, float=_rank(right, moved), backend=_rank(other, moved))
            for moved in sorted({position for pair in swapped for position in pair})
        ]
        return Tally(agreeing=len(pairs) - len(swapped), compared=len(pairs), disagreements=disagreements)

    def constant_agreement(self, samples: Sequence[ProcessedSample], floats: Sequence[NamedOutputs]) -> float:
        # Equal scores are a tie, which agrees with no order.
        return 0.0


def _rank(scores: Sequence[float], position: int) -> str:
    score = scores[position]
    if not np.isfinite(score):
        return NOT_A_NUMBER
    return f"rank {1 + sum(other > score for other in scores)} of {len(scores)}, with score {score:.4g}"


class _ChoiceAtPositions(SampleTask):
    """A task that makes one choice at each of some positions. A sample agrees if every choice does."""

    def positions(self, sample: ProcessedSample, count: int) -> Sequence[int]:
        """Return those of a sample's `count` positions whose choices are its answer."""
        raise NotImplementedError

    def choice_in_words(self, sample: ProcessedSample, position: int, choice: int) -> str:
        raise NotImplementedError

    def answer(self, sample: ProcessedSample, outputs: NamedOutputs) -> dict[int, int]:
        choices = outputs["logits"][0].argmax(-1)
        return {position: int(choices[position]) for position in self.positions(sample, len(choices))}

    def in_words(self, sample: ProcessedSample, outputs: NamedOutputs, compared_with: NamedOutputs) -> str:
        own, other = self.answer(sample, outputs), self.answer(sample, compared_with)
        differing = [position for position in own if own[position] != other[position]] or list(own)
        parts = [
            self.choice_in_words(sample, position, own[position]) for position in differing[:_PARTS_SHOWN]
        ]
        if len(differing) > _PARTS_SHOWN:
            parts.append(f"and {len(differing) - _PARTS_SHOWN} more")
        return ", ".join(parts)

    def most_alike(self, answers: Sequence[Mapping[int, int]]) -> int:
        # One choice at every position, such as "no name here", agrees with samples of any length.
        choices = [frozenset(answer.values()) for answer in answers]
        uniform = Counter(of_sample for of_sample in choices if len(of_sample) == 1)
        return max([super().most_alike(answers), *uniform.values()])

    def _text(self, *token_ids: int) -> str:
        return self.pretrained.tokenizer.decode(list(token_ids))


class TokenLabels(_ChoiceAtPositions):
    """A class for each token of a text, as in finding names, or for each frame of a sound."""

    name = "token labels"

    def positions(self, sample: ProcessedSample, count: int) -> Sequence[int]:
        return [position for position in range(count) if not sample.is_word or sample.is_word[position]]

    def choice_in_words(self, sample: ProcessedSample, position: int, choice: int) -> str:
        token = (
            repr(self._text(sample.token_ids[position]).strip()) if sample.is_word else f"frame {position}"
        )
        return f"{self.label(choice)} for {token}"


class MaskedTokens(_ChoiceAtPositions):
    """The likeliest token for each mask. A line without a mask has its middle token masked."""

    name = "masked tokens"

    def preprocessor(self, dims: Mapping[str, int]) -> Preprocessor:
        return TextPreprocessor(self.pretrained, dims, masks_a_token=True)

    def positions(self, sample: ProcessedSample, count: int) -> Sequence[int]:
        mask = self.pretrained.tokenizer.mask_token_id
        return [position for position, token in enumerate(sample.token_ids) if token == mask]

    def choice_in_words(self, sample: ProcessedSample, position: int, choice: int) -> str:
        return f"{self._text(choice).strip()!r} for token {position}"


class NextTokens(_ChoiceAtPositions):
    """The likeliest next token after each token of a text. Agreement is a share of tokens."""

    name = "next tokens"
    unit = "tokens"

    def positions(self, sample: ProcessedSample, count: int) -> Sequence[int]:
        return range(count)

    def choice_in_words(self, sample: ProcessedSample, position: int, choice: int) -> str:
        context = self._text(*sample.token_ids[max(position - 1, 0) : position + 1])
        return f"{self._text(choice)!r} after {context!r}"

    def tally(
        self,
        samples: Sequence[ProcessedSample],
        floats: Sequence[NamedOutputs],
        others: Sequence[NamedOutputs],
    ) -> Tally:
        agreeing = compared = 0
        for right, other in zip(floats, others, strict=True):
            has_numbers = (other["logits"] < np.inf).all(-1)
            agreeing += int(((right["logits"].argmax(-1) == other["logits"].argmax(-1)) & has_numbers).sum())
            compared += has_numbers.size
        disagreements = super().tally(samples, floats, others).disagreements
        return Tally(agreeing=agreeing, compared=compared, disagreements=disagreements)

    def constant_agreement(self, samples: Sequence[ProcessedSample], floats: Sequence[NamedOutputs]) -> float:
        return commonest_share([token for outputs in floats for token in outputs["logits"].argmax(-1).flat])


class AnswerSpans(SampleTask):
    """The part of a context that answers a question. A line is the question, a tab, and the context."""

    name = "answer spans"
    reads = ("start_logits", "end_logits")
    built_in_lines = built_in.PAIRS

    def preprocessor(self, dims: Mapping[str, int]) -> Preprocessor:
        return TextPreprocessor(self.pretrained, dims, takes_pairs=True, needs_pairs=True)

    def answer(self, sample: ProcessedSample, outputs: NamedOutputs) -> tuple[int, int]:
        starts, ends = (outputs[name][0].astype(np.float64) for name in self.reads)
        spans = [
            (start, end)
            for start in sample.last_text
            for end in sample.last_text
            if start <= end < start + _LONGEST_SPAN
        ]
        return max(spans, key=lambda span: starts[span[0]] + ends[span[1]])

    def in_words(self, sample: ProcessedSample, outputs: NamedOutputs, compared_with: NamedOutputs) -> str:
        start, end = self.answer(sample, outputs)
        text = self.pretrained.tokenizer.decode(sample.token_ids[start : end + 1])
        return f"{text!r} (tokens {start} to {end})"
