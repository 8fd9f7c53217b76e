"""Tells the judge how much error a precision explains, by running the model on the CPU. Runs in the child."""

import copy
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import torch

from suite.flows.base import Tensors
from suite.judge import Calls, ErrorAllowance, Tensor
from suite.judge.bounds import COARSE_FLOOR, FLOAT32_FLOOR
from suite.judge.outputs import Trials
from suite.judge.rounding import Bfloat16Errors, jitter
from suite.pair.judged_outputs import JudgedOutputs
from suite.pair.judged_tensors import for_judge
from suite.pair.trials import TrialBudget, TrialSeries
from suite.records.error_model import ErrorModel
from suite.sources.subject import Subject

# Takes the inputs of some calls, and returns the outputs of each.
Model = Callable[[Sequence[Tensors]], Sequence[Tensors]]

# Many trials find each decision that rounding can flip. A large network costs more, and averages anyway.
_FEW_TRIALS = 3
_MANY_TRIALS = 17
_MAX_OPS_OF_SMALL_MODEL = 100
_MAX_VALUES_OF_SMALL_MODEL = 1_000_000


class Allowances:
    """Makes the `ErrorAllowance` of each precision. A trial is run once, and only when the judge asks."""

    def __init__(
        self,
        subject: Subject,
        judged: JudgedOutputs,
        errors: ErrorModel,
        budget: TrialBudget,
        *,
        backend_uses_bfloat16: bool,
        is_postprocessed: bool,
    ) -> None:
        self._subject = subject
        self._judged = judged
        self._budget = budget
        self._is_postprocessed = is_postprocessed
        # The calls that the trials run, or None for all of them.
        self._tried_calls: list[int] | None = None
        self._are_calls_chosen = False
        self._all_series: list[TrialSeries[Calls]] = []
        self._in_float32 = self._rounded_series(errors, half=False)
        self._in_float16 = self._rounded_series(errors, half=True)
        self._as_backend = self._in_float16
        if backend_uses_bfloat16:
            self._as_backend = self._rounded_series(Bfloat16Errors(), half=True)
        self._jittered_by_model: dict[Model, TrialSeries[Calls]] = {}

    def for_floats_on_cpu(self) -> ErrorAllowance:
        """Return the allowance for a run in the model's own dtypes."""
        if self._subject.uses_half:
            return self._allowance(COARSE_FLOOR, self._in_float16)
        return self._allowance(FLOAT32_FLOOR, self._in_float32)

    def for_half_backend(self) -> ErrorAllowance:
        """Return the allowance for a backend that computes in a 16-bit float."""
        return self._allowance(COARSE_FLOOR, self._as_backend)

    def for_quantized(self, run: Model, bits: int, simulation: Calls | None = None) -> ErrorAllowance:
        """Return the allowance for a backend that runs the quantized model which `run` simulates."""
        if run not in self._jittered_by_model:
            self._jittered_by_model[run] = self._jittered_series(run, bits)
        jittered = self._jittered_by_model[run]
        if simulation and not any(
            tensor.is_floating_point() for call in self._subject.calls for tensor in call
        ):
            # Only floats are moved, so each trial of a model that takes tokens would repeat the simulation.
            jittered = TrialSeries(lambda _trial: simulation, self._budget)
        # What the quantizer leaves alone runs in fp16, and ties are as free as ever.
        allowance = self._allowance(COARSE_FLOOR, self._as_backend, jittered)
        return replace(allowance, bits=bits, simulation=simulation)

    def for_other_quantizer(self, bits: int, simulation: Calls) -> ErrorAllowance:
        """Return the allowance for a file that was quantized elsewhere, and not as `simulation` was.

        Other calibration data may give wider ranges, so twice the simulation's error is explained.
        """
        with_doubled_error: Calls = [
            [_with_doubled_error(output, right) for output, right in zip(outputs, reference, strict=True)]
            for outputs, reference in zip(simulation, self._judged.reference, strict=True)
        ]
        trials = Trials(jittered=[with_doubled_error], final=True)
        return ErrorAllowance(COARSE_FLOOR, lambda: iter([trials]), bits)

    def forget_trials(self) -> None:
        """Drop every trial's answer, because the rows have changed their order or more calls are needed."""
        for series in self._all_series:
            series.forget()

    def _allowance(
        self, floor: float, rounded: TrialSeries[Calls], jittered: TrialSeries[Calls] | None = None
    ) -> ErrorAllowance:
        trials = partial(self._growing_trials, rounded, jittered)
        # A call is held only to its own trials. So one that passes without them can be left out, unless the
        # calls depend on each other. A small model gains nothing by that.
        has_own_calls = not (self._subject.mutated_buffers or self._is_postprocessed)
        can_leave_out = has_own_calls and len(self._subject.calls) > 2 and not self._is_small_model()
        return ErrorAllowance(floor, trials, request_calls=self._request_calls if can_leave_out else None)

    def _request_calls(self, calls: Collection[int]) -> None:
        """Have the trials run these calls. If any more are requested later, the trials run every call."""
        if calls and not self._are_calls_chosen:
            # The first call is always run, since `Rounding` learns there whether the model has a product.
            self._tried_calls = sorted({0, *calls})
            self._are_calls_chosen = True
        elif self._tried_calls and not set(calls) <= set(self._tried_calls):
            self._tried_calls = None
            self.forget_trials()

    def _rounded_series(self, errors: ErrorModel, *, half: bool) -> TrialSeries[Calls]:
        def run_rounded(trial: int, calls: Sequence[int]) -> Sequence[Tensors]:
            subject = self._subject
            if len(calls) < len(subject.calls):
                subject = copy.copy(subject)
                subject.calls = [subject.calls[call] for call in calls]
            return subject.run_rounded(half=half, errors=errors, trial=trial)

        return self._series(run_rounded)

    def _jittered_series(self, run: Model, bits: int) -> TrialSeries[Calls]:
        """Return the runs of a quantized model on inputs that are moved anew each time, by under a step."""
        generator = torch.Generator()

        def run_on_moved_inputs(trial: int, calls: Sequence[int]) -> Sequence[Tensors]:
            if not trial:
                generator.manual_seed(0)
            # Every call is moved, so that a call's inputs do not depend on which others are run.
            moved = [[jitter(tensor, bits, generator) for tensor in inputs] for inputs in self._subject.calls]
            return run([moved[call] for call in calls])

        return self._series(run_on_moved_inputs)

    def _series(self, run_calls: Callable[[int, Sequence[int]], Sequence[Tensors]]) -> TrialSeries[Calls]:
        """Return a series whose trials have the reference's outputs in each call that they leave out."""

        def run_trial(trial: int) -> Calls:
            self._are_calls_chosen = True
            answers = list(self._judged.original_reference)
            calls = self._tried_calls or range(len(answers))
            for call, outputs in zip(calls, for_judge(run_calls(trial, calls)), strict=True):
                answers[call] = outputs
            return self._judged.prepared(answers)

        series = TrialSeries(run_trial, self._budget)
        self._all_series.append(series)
        return series

    def _growing_trials(
        self, rounded: TrialSeries[Calls], jittered: TrialSeries[Calls] | None = None
    ) -> Iterator[Trials[Calls]]:
        """Yield a few trials, and then many for a small model. The judge asks for more if a check fails."""
        counts = [_FEW_TRIALS, _MANY_TRIALS] if self._is_small_model() else [_FEW_TRIALS]
        for count in counts:
            # Moving a cache leaves the token's own path rounded as it was, so each such trial nearly repeats
            # the simulation. The judge would take many for independent samples of each value's noise. With
            # a few, it uses the whole output's noise, as it does for a model that takes only tokens.
            jittered_count = _FEW_TRIALS if self._subject.takes_tokens else count
            yield Trials(
                rounded=rounded.first(count),
                jittered=jittered.first(jittered_count) if jittered else (),
                final=count == counts[-1],
            )

    def _is_small_model(self) -> bool:
        op_count = sum(self._subject.ops.values())
        value_count = sum(output.values.size for outputs in self._judged.reference for output in outputs)
        return op_count <= _MAX_OPS_OF_SMALL_MODEL and value_count <= _MAX_VALUES_OF_SMALL_MODEL


def _with_doubled_error(output: Tensor, right: Tensor) -> Tensor:
    if output.values.dtype.kind != "f":
        return output
    return replace(output, values=2 * output.values - right.values)
