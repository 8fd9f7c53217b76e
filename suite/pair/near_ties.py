"""Finds which rows of a model's outputs may change places at its precision. Runs in the child."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from suite.flows.base import Tensors
from suite.judge import Calls, Tensor
from suite.judge.selections.line_up import LineUp, Selection, open_postprocess_selections, open_selections
from suite.judge.selections.noise import ScoreNoise, measured_noise
from suite.judge.selections.tables import Answer, jumps
from suite.pair.judged_tensors import for_judge
from suite.pair.postprocess import Postprocess
from suite.records.error_model import ErrorModel
from suite.sources.decisions.base import Decisions, NoisyModel
from suite.sources.subject import Subject

# A swap with a chance of 2% at the real noise has 30% at four times that noise, so some of the runs show it.
_RUNS_WITH_NOISE = 40
_RUNS_TO_MEASURE_NOISE = 3
_FP16_ROUNDING = 2.0**-11
# A postprocess has picked another row where a value is this many times further off than the usual one.
_OUTLIER_RATIO = 20


class NearTies:
    """Finds the choices that a model's selections leave open, by running it with noise on their scores."""

    def __init__(self, subject: Subject, decisions: Decisions, errors: ErrorModel) -> None:
        self._subject = subject
        self._decisions = decisions
        self._errors = errors
        self._noisy_model = cache(self._build_noisy_model)
        # What was found so far, by the backend's bits and the call's position.
        self._open_selections: dict[tuple[int | None, int], list[Selection]] = {}

    def line_up(self, reference: Calls, backend: Calls, samples: Sequence[Calls], bits: int | None) -> LineUp:
        """Match the reference's rows to the backend's, in each call where some run selects other rows.

        `samples` are runs that are right at the backend's precision, which has `bits` if it is quantized.
        """
        selections_by_call = []
        for call, exact in enumerate(reference):
            answers = [sample[call] for sample in samples]
            is_searched = (bits, call) in self._open_selections
            if not is_searched and any(jumps(answer, exact) for answer in (backend[call], *answers)):
                run_with_noise = partial(self._run_with_noise, bits, call)
                self._open_selections[bits, call] = open_selections(exact, answers, run_with_noise)
            selections_by_call.append(self._open_selections.get((bits, call), []))
        return LineUp(selections_by_call, backend)

    def _run_with_noise(self, bits: int | None, call: int, level: float) -> list[Answer]:
        """Return one call's answers in many runs, each with new noise at this multiple of its usual size."""
        run = self._noisy_model(bits)
        inputs = self._subject.calls[call]
        return list(for_judge([run(inputs, level) for _ in range(_RUNS_WITH_NOISE)]))

    def _build_noisy_model(self, bits: int | None) -> NoisyModel:
        """Measure the noise on each tensor of scores, and return the model that adds such noise."""
        decisions = self._decisions
        exact_run = decisions.exact_scores()
        rounded_runs = [
            decisions.rounded_scores(self._errors, trial) for trial in range(_RUNS_TO_MEASURE_NOISE)
        ]
        measurable_names = list(exact_run[0]) if exact_run else []
        noises = {}
        # The relative noise of each tensor's largest score, which is never under one rounding.
        relative_noises = [(_FP16_ROUNDING, 0.0)]
        for name in measurable_names:
            exact = _scores_of_all_calls(exact_run, name)
            samples = [_scores_of_all_calls(run, name) for run in rounded_runs]
            noises[name] = measured_noise(exact, samples, bits)
            if peak := float(np.abs(exact[np.isfinite(exact)]).max(initial=0)):
                relative_noises.append(noises[name].shares_of(peak))
        # Scores after another selection cannot be compared in place, and are as noisy as those before it.
        unmeasured = ScoreNoise.in_proportion(*np.max(relative_noises, axis=0))
        return decisions.with_noise({name: noises.get(name, unmeasured) for name in decisions.scores})


def _scores_of_all_calls(run: Sequence[Mapping[str, torch.Tensor]], name: str) -> np.ndarray:
    return np.concatenate([scores[name].numpy().ravel() for scores in run])


def line_up_postprocess(
    postprocess: Postprocess,
    inputs: Sequence[Tensors],
    reference: Calls,
    backend: Calls,
    samples: Callable[[], Sequence[Calls]],
    bits: int | None,
) -> LineUp:
    """Line up what a postprocess picks from the outputs, as one that holds an NMS does.

    `samples` gives runs that are right at the backend's precision. They are costly, and seldom needed.
    """
    selections_by_call: list[list[Selection]] = []
    backend_answers = list(map(postprocess, inputs, backend))
    for call, outputs in enumerate(reference):
        run = partial(postprocess, inputs[call])
        exact = run(outputs)
        if not _has_other_rows(backend_answers[call], exact):
            selections_by_call.append([])
            continue
        sampled_outputs = [sample[call] for sample in samples()]
        sampled_answers = [run(sampled) for sampled in sampled_outputs]
        run_with_noise = partial(_postprocessed_with_noise, run, outputs, sampled_outputs, bits)
        selections_by_call.append(open_postprocess_selections(exact, sampled_answers, run_with_noise))
    return LineUp(selections_by_call, backend_answers)


def _has_other_rows(answer: Answer, exact: Answer) -> bool:
    """Say whether a postprocess seems to have picked other rows. This only decides whether to search."""
    for actual, right in zip(answer, exact, strict=False):
        if actual.values.shape != right.values.shape:
            return True
        if right.values.dtype.kind == "f" and right.values.size:
            errors = np.abs(actual.values - right.values)
            has_outlier = errors.max() > _OUTLIER_RATIO * np.quantile(errors, 0.25)
            if has_outlier and jumps([actual], [right]):
                return True
    return False


def _postprocessed_with_noise(
    run: Callable[[Answer], Answer],
    outputs: Answer,
    samples: Sequence[Answer],
    bits: int | None,
    level: float,
) -> list[Answer]:
    """Postprocess one call's outputs many times, with `level` times the noise that the samples show."""
    generator = np.random.default_rng(0)
    noises = {
        position: measured_noise(output.values, [sample[position].values for sample in samples], bits)
        for position, output in enumerate(outputs)
        if output.values.dtype.kind == "f"
    }

    def noisy_outputs() -> list[Tensor]:
        noisy = list(outputs)
        for position, noise in noises.items():
            exact = outputs[position].values
            values = exact + level * noise.draw(exact, generator)
            noisy[position] = replace(outputs[position], values=np.asarray(values, exact.dtype))
        return noisy

    return [run(noisy_outputs()) for _ in range(_RUNS_WITH_NOISE)]
