"""Finds which rows of a model's outputs may change places at its precision. Runs in the child."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np

from suite.flows.base import ErrorModel, Tensors
from suite.judge import Calls, Tensor
from suite.judge.selections.line_up import LineUp, Selection, open_postprocess_selections, open_selections
from suite.judge.selections.noise import ScoreNoise, measured_noise
from suite.judge.selections.tables import Answer, jumps
from suite.pair.postprocess import Postprocess
from suite.sources.decisions.base import Decisions, NoisyModel
from suite.sources.subject import Subject

# A swap with a chance of 2% at the real noise has 30% at four times that noise, so some of these show it.
_RUNS_WITH_NOISE = 40
_RUNS_TO_MEASURE_NOISE = 3
_FP16_ROUNDING = 2.0**-11
# A postprocess has picked another row where a value is this many times further off than the usual one.
_OUTLIER = 20


class NearTies:
    """The selections inside a model. `as_answer` turns a call's tensors into the judge's."""

    def __init__(
        self,
        subject: Subject,
        decisions: Decisions,
        errors: ErrorModel,
        as_answer: Callable[[Tensors], Answer],
    ) -> None:
        self._subject, self._decisions, self._errors, self._as_answer = subject, decisions, errors, as_answer
        self._noisy_model = cache(self._build_noisy_model)
        self._open: dict[tuple[int | None, int], list[Selection]] = {}

    def line_up(self, reference: Calls, backend: Calls, samples: Sequence[Calls], bits: int | None) -> LineUp:
        """`samples` are runs that are right at the backend's precision, which has `bits` if quantized."""
        selections = []
        for call, exact in enumerate(reference):
            answers = [sample[call] for sample in samples]
            if (bits, call) not in self._open and any(
                jumps(answer, exact) for answer in (backend[call], *answers)
            ):
                self._open[bits, call] = open_selections(
                    exact, answers, partial(self._run_with_noise, bits, call)
                )
            selections.append(self._open.get((bits, call), []))
        return LineUp(selections, backend)

    def _run_with_noise(self, bits: int | None, call: int, level: float) -> list[Answer]:
        run, inputs = self._noisy_model(bits), self._subject.calls[call]
        return [self._as_answer(run(inputs, level)) for _ in range(_RUNS_WITH_NOISE)]

    def _build_noisy_model(self, bits: int | None) -> NoisyModel:
        """Measure the noise on each tensor of scores, and return the model that adds such noise."""
        decisions = self._decisions
        exact_calls = decisions.exact_scores()
        trials = [decisions.rounded_scores(self._errors, trial) for trial in range(_RUNS_TO_MEASURE_NOISE)]
        # The relative noise of each tensor's largest score, which is never under one rounding.
        noises, relative_noises = {}, [(_FP16_ROUNDING, 0.0)]
        for name in exact_calls[0] if exact_calls else ():
            exact, *samples = (
                np.concatenate([scores[name].numpy().ravel() for scores in calls])
                for calls in (exact_calls, *trials)
            )
            noises[name] = noise = measured_noise(exact, samples, bits)
            if peak := float(np.abs(exact[np.isfinite(exact)]).max(initial=0)):
                relative_noises.append(noise.shares_of(peak))
        # Scores after another selection cannot be compared in place, and are as noisy as those before it.
        unmeasured = ScoreNoise.in_proportion(*np.max(relative_noises, axis=0))
        return decisions.with_noise({name: noises.get(name, unmeasured) for name in decisions.scores})


def line_up_postprocess(
    postprocess: Postprocess,
    inputs: Sequence[Tensors],
    reference: Calls,
    backend: Calls,
    samples: Callable[[], Sequence[Calls]],
    bits: int | None,
) -> LineUp:
    """Line up what a postprocess picks from the outputs, as one that holds an NMS does."""
    selections: list[list[Selection]] = []
    picked = list(map(postprocess, inputs, backend))
    for call, outputs in enumerate(reference):
        run = partial(postprocess, inputs[call])
        exact = run(outputs)
        if not _has_other_rows(picked[call], exact):
            selections.append([])
            continue
        answers = [sample[call] for sample in samples()]
        alternatives = partial(_postprocessed_with_noise, run, outputs, answers, bits)
        selections.append(open_postprocess_selections(exact, list(map(run, answers)), alternatives))
    return LineUp(selections, picked)


def _has_other_rows(answer: Answer, exact: Answer) -> bool:
    for got, right in zip(answer, exact, strict=False):
        if got.values.shape != right.values.shape:
            return True
        if right.values.dtype.kind == "f" and right.values.size:
            errors = np.abs(got.values - right.values)
            if errors.max() > _OUTLIER * np.quantile(errors, 0.25) and jumps([got], [right]):
                return True
    return False


def _postprocessed_with_noise(
    run: Callable[[Answer], Answer],
    outputs: Answer,
    samples: Sequence[Answer],
    bits: int | None,
    level: float,
) -> list[Answer]:
    chance = np.random.default_rng(0)
    noises = {
        index: measured_noise(output.values, [sample[index].values for sample in samples], bits)
        for index, output in enumerate(outputs)
        if output.values.dtype.kind == "f"
    }

    def disturbed(index: int, output: Tensor) -> Tensor:
        if index not in noises:
            return output
        values = output.values + level * noises[index].draw(output.values, chance)
        return replace(output, values=np.asarray(values, output.values.dtype))

    return [run(list(map(disturbed, range(len(outputs)), outputs))) for _ in range(_RUNS_WITH_NOISE)]
