"""Decides whether a backend's outputs are right, and which step of the lowering made them wrong.

The judge has no fixed tolerance. It measures how much error the precision explains for this model on these
inputs, and allows a few times that. A check that could not have failed is "inconclusive", and never a pass.

Its words:

reference   the outputs of the eager model
rung        a model on the way from eager PyTorch to the backend, such as the exported graph
simulation  the quantized model, run on the CPU
trial       a run on the CPU that only the precision disturbs, so the precision explains all of its error
noise       the RMS of the error that the precision explains
violation   a check that an output failed, as data

This module compares each rung with the reference, and the first rung that departs takes the blame.
`outputs` judges the values of one output.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from suite.judge.calls import among_calls
from suite.judge.expectation import Expectation, Trials, Values
from suite.judge.opinions import Opinion, Right, Unsure, Wrong
from suite.judge.outputs import judge_values, measure
from suite.judge.prose import describe
from suite.records.result import Check, Circumstance, Output, Stage, Status, Violation

# A pass gets a warning if its bound is looser than this, since a tenth of the signal could then be wrong.
_COARSE_DB = 20.0


@dataclass(frozen=True)
class Tensor:
    """A tensor as the judge sees it. NumPy lacks some dtypes, so the dtype's name is kept apart."""

    values: Values
    dtype: str


# The outputs of each call, in order.
Calls = Sequence[Sequence[Tensor]]


@dataclass(frozen=True)
class ErrorAllowance:
    """The evidence of how much error a rung's precision explains."""

    # The error that is always allowed, as a share of an output's RMS.
    floor: float
    # Yields ever larger batches of trials.
    trials: Callable[[], Iterator[Trials[Calls]]]
    # The bits of quantized activations, or None for a float precision.
    bits: int | None = None
    simulation: Calls | None = None
    # Calls whose inputs are as large as the others', so that a small output does not mean a small error.
    usual_calls: Collection[int] = ()
    # If this is given, the trials are valid only in the calls that it has been told of.
    request_calls: Callable[[Collection[int]], None] | None = None


@dataclass(frozen=True)
class Rung:
    """The outputs of one model on the way to the backend, and the stage to blame if they are wrong."""

    name: str
    stage: Stage
    calls: Calls
    # None for the simulation: its values set the backend's bound, so only its structure is judged.
    precision: ErrorAllowance | None
    # The positions of outputs that cannot be read on this rung.
    hidden: Collection[int] = ()


@dataclass(frozen=True)
class Verdict:
    """The judge's decision on a pair. Whether the ops ran on the backend is not the judge's concern."""

    status: Status
    outputs: Sequence[Output]
    stage: Stage | None = None
    rung: str | None = None
    message: str = ""
    warnings: Sequence[str] = ()
    # Whether it is inconclusive because something could not be seen at all, and not for want of accuracy.
    blind: bool = False
    # The names of the outputs that make it inconclusive, in any call.
    doubted: Sequence[str] = ()
    circumstance: Circumstance | None = None


@dataclass(frozen=True)
class _JudgedOutput:
    """The opinion of one output of one call, with the record that the result will store."""

    # Unlike the record's name, this one does not say which call the output is from.
    name: str
    record: Output
    opinion: Opinion


def judge(names: Sequence[str], reference: Calls, rungs: Sequence[Rung], input_scale: float = 0.0) -> Verdict:
    """Return a mismatch at the first rung that is wrong, and otherwise the verdict on the last rung.

    The last rung is the backend's. A doubt about an earlier one does not matter if the backend is right.
    `input_scale` is the size of the largest input, which is the only scale that an all-zero output has.
    """
    judged: list[_JudgedOutput] = []
    for rung in rungs:
        comparison = _RungComparison(names, reference, rung, input_scale)
        # All that is kept of an earlier rung is a mismatch, so one that can have none needs no figures.
        if rung is not rungs[-1] and comparison.is_plainly_right():
            continue
        judged = comparison.judge_outputs()
        if mismatch := _mismatch(rung, judged):
            return mismatch
    return _inconclusive(judged) or _pass(judged)


def _mismatch(rung: Rung, judged: Sequence[_JudgedOutput]) -> Verdict | None:
    """Return the verdict that names the rung's first wrong output, if it has one."""
    for output in judged:
        if isinstance(output.opinion, Wrong):
            message = f"{output.record.name}: {output.record.detail}"
            if rung.stage is not Stage.RUN:
                message += f" (in the {rung.name})"
            return Verdict(Status.MISMATCH, _records(judged), rung.stage, rung.name, message)
    return None


def _inconclusive(judged: Sequence[_JudgedOutput]) -> Verdict | None:
    """Return the verdict that names the worst output in doubt, if there is one."""
    doubted = list(dict.fromkeys(output.name for output in judged if isinstance(output.opinion, Unsure)))
    for output in _worst_first(judged):
        if isinstance(output.opinion, Unsure):
            message = f"{output.record.name}: {output.opinion.reason}"
            return Verdict(
                Status.INCONCLUSIVE, _records(judged), Stage.COMPARE, message=message, doubted=doubted
            )
    return None


def _pass(judged: Sequence[_JudgedOutput]) -> Verdict:
    """Return a pass, which warns of the loosest bound and of the worst output that is not wholly checked."""
    loose_bounds = []
    unchecked_parts = []
    for output in _worst_first(judged):
        name = output.record.name
        required_db = output.record.required_db
        if required_db is not None and required_db < _COARSE_DB:
            loose_bounds.append(
                f"{name} is checked to {required_db:.0f} dB only, as the precision explains that much"
            )
        if isinstance(output.opinion, Right) and output.opinion.warning:
            unchecked_parts.append(f"{name}: {output.opinion.warning}")
    return Verdict(Status.PASS, _records(judged), warnings=loose_bounds[:1] + unchecked_parts[:1])


def _worst_first(judged: Sequence[_JudgedOutput]) -> list[_JudgedOutput]:
    """Sort outputs by how loose their bound is, and then by how large their error is."""
    return sorted(judged, key=lambda output: (output.record.required_db or 0.0, output.record.sqnr_db or 0.0))


def _records(judged: Sequence[_JudgedOutput]) -> list[Output]:
    return [output.record for output in judged]


class _TrialsNeeded(Exception):
    """A check has failed without trials, in a comparison that may run none."""


def _refuse_trials() -> NoReturn:
    raise _TrialsNeeded


@dataclass(frozen=True)
class _RungComparison:
    """Compares the outputs of one rung with the reference. An output is found by its call and its index."""

    names: Sequence[str]
    reference: Calls
    rung: Rung
    input_scale: float

    def is_plainly_right(self) -> bool:
        """Say whether each output has the reference's structure, and its very values if those are judged.

        Every check of values measures the error from the reference, so none can fail where that is zero.
        """
        for outputs, right_outputs in zip(self.rung.calls, self.reference, strict=False):
            if not len(outputs) == len(right_outputs) == len(self.names):
                return False
            for actual, expected in zip(outputs, right_outputs, strict=True):
                if (actual.dtype, actual.values.shape) != (expected.dtype, expected.values.shape):
                    return False
                if self.rung.precision and not np.array_equal(actual.values, expected.values):
                    return False
        return len(self.rung.calls) == len(self.reference)

    def judge_outputs(self) -> list[_JudgedOutput]:
        """Judge every output that can be read, in every call."""
        calls = range(len(self.reference))
        judged = self._judge_calls_that_need_no_trials()
        return [output for call in calls for output in judged.get(call) or self._judge_call(call)]

    def _judge_calls_that_need_no_trials(self) -> dict[int, list[_JudgedOutput]]:
        """Judge those calls, and request trials of all the others at once, which shares their weights."""
        allowance = self.rung.precision
        if not (allowance and allowance.request_calls):
            return {}
        without_trials = replace(allowance, trials=_refuse_trials, request_calls=None)
        comparison = replace(self, rung=replace(self.rung, precision=without_trials))
        calls = range(len(self.reference))
        judged = {}
        for call in calls:
            with suppress(_TrialsNeeded):
                judged[call] = comparison._judge_call(call)
        allowance.request_calls([call for call in calls if call not in judged])
        return judged

    def _judge_call(self, call: int) -> list[_JudgedOutput]:
        count = len(self.rung.calls[call])
        if count != len(self.names):
            violation = Violation(call=call, kind=Check.COUNT, measured=count, bound=len(self.names))
            record = Output(
                _name_in_call("outputs", call),
                problem=violation.kind.problem,
                detail=f"{count} returned, expected {len(self.names)}",
                violation=violation,
            )
            return [_JudgedOutput("outputs", record, Wrong(violation))]
        return [self._judge_output(call, index) for index in range(count) if index not in self.rung.hidden]

    def _judge_output(self, call: int, index: int) -> _JudgedOutput:
        actual = self.rung.calls[call][index]
        expected = self.reference[call][index]
        opinion, detail = self._opinion_and_detail(call, index)
        record = Output(
            name=_name_in_call(self.names[index], call),
            shape=actual.values.shape,
            dtype=actual.dtype,
            simulation_db=self._simulation_db(call, index),
            detail=detail,
        )
        if _has_error_figures(actual, expected, opinion):
            with np.errstate(all="ignore"):
                sqnr_db, max_error, mean_error = measure(actual.values, expected.values)
            record = replace(record, sqnr_db=round(sqnr_db, 2), max_error=max_error, mean_error=mean_error)
        if not isinstance(opinion, Unsure) and opinion.required_db is not None:
            record = replace(record, required_db=round(opinion.required_db, 2))
        if isinstance(opinion, Wrong):
            violation = replace(opinion.violation, call=call, output=index)
            record = replace(record, problem=violation.kind.problem, violation=violation)
        return _JudgedOutput(self.names[index], record, opinion)

    def _opinion_and_detail(self, call: int, index: int) -> tuple[Opinion, str]:
        """Check an output's shape, its dtype and then its values, and say in words what is amiss."""
        actual = self.rung.calls[call][index]
        expected = self.reference[call][index]
        if actual.values.shape != expected.values.shape:
            violation = Violation(kind=Check.SHAPE, measured=actual.values.ndim, bound=expected.values.ndim)
            detail = f"shape {list(actual.values.shape)}, expected {list(expected.values.shape)}"
            return Wrong(violation), detail
        if actual.dtype != expected.dtype:
            return Wrong(Violation(kind=Check.DTYPE)), f"dtype {actual.dtype}, expected {expected.dtype}"
        allowance = self.rung.precision
        if allowance is None:
            return Right(), ""

        opinion = judge_values(actual.values, self._expectation(allowance, call, index))
        if not isinstance(opinion, Right) and call in allowance.usual_calls:
            opinion = self._reconsider_among_calls(opinion, allowance, call, index)
        if isinstance(opinion, Wrong):
            return opinion, describe(opinion.violation, actual.values, expected.values)
        return opinion, opinion.reason if isinstance(opinion, Unsure) else ""

    def _expectation(self, allowance: ErrorAllowance, call: int, index: int) -> Expectation:
        """Return what one output of one call is held to."""
        reference = self.reference[call][index].values

        def this_output_of(runs: Sequence[Calls]) -> list[Values]:
            # Where a size depends on the data, a trial may have another shape, and then shows no noise.
            outputs = (run[call][index].values for run in runs)
            return [values for values in outputs if values.shape == reference.shape]

        def trials() -> Iterator[Trials[Values]]:
            if allowance.request_calls:
                allowance.request_calls([call])
            for batch in allowance.trials():
                yield Trials(this_output_of(batch.rounded), this_output_of(batch.jittered), batch.final)

        return Expectation(
            reference=reference,
            floor=allowance.floor,
            trials=trials,
            bits=allowance.bits,
            simulation=self._simulation(call, index),
            input_scale=self.input_scale,
            clamps=self.rung.stage is Stage.QUANTIZE,
        )

    def _reconsider_among_calls(
        self, opinion: Opinion, allowance: ErrorAllowance, call: int, index: int
    ) -> Opinion:
        """Reconsider one call's output beside the same output of the other calls."""
        if any(len(outputs) != len(self.reference[call]) for outputs in self.rung.calls):
            return opinion
        actual = [outputs[index].values for outputs in self.rung.calls]
        expected = [self._expectation(allowance, number, index) for number in range(len(self.reference))]
        with np.errstate(all="ignore"):
            return among_calls(opinion, call, actual, expected)

    def _simulation(self, call: int, index: int) -> Values | None:
        allowance = self.rung.precision
        return allowance.simulation[call][index].values if allowance and allowance.simulation else None

    def _simulation_db(self, call: int, index: int) -> float | None:
        """Return the SQNR of the simulation itself, if the rung has a simulation."""
        simulation = self._simulation(call, index)
        if simulation is None:
            return None
        with np.errstate(all="ignore"):
            sqnr_db, _, _ = measure(simulation, self.reference[call][index].values)
        return round(sqnr_db, 2)


def _has_error_figures(actual: Tensor, expected: Tensor, opinion: Opinion) -> bool:
    """Say whether an SQNR and the sizes of the error mean anything for this output."""
    if actual.values.shape != expected.values.shape:
        return False
    # NaN for NaN is the right answer, but has no signal to call exact.
    is_all_nan = expected.values.size > 0 and np.isnan(expected.values).all()
    return isinstance(opinion, Wrong) or not is_all_nan


def _name_in_call(name: str, call: int) -> str:
    """Name an output for the user, who counts calls from 1. The first call is not mentioned."""
    return f"call {call + 1}, {name}" if call else name
