"""Compares each rung of a pair with the eager reference. The first rung that departs takes the blame."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle

import numpy as np

from suite.judge.calls import among_calls
from suite.judge.outputs import (
    Expectation,
    Opinion,
    Right,
    Trials,
    Unsure,
    Values,
    Wrong,
    judge_values,
    measure,
)
from suite.judge.prose import describe
from suite.records.result import Check, Circumstance, Output, Stage, Status, Violation

_COARSE_DB = 20.0


@dataclass(frozen=True)
class Tensor:
    """A tensor as the judge sees it. NumPy lacks some dtypes, so the name is kept apart."""

    values: Values
    dtype: str


# The outputs of each call, in order.
Calls = Sequence[Sequence[Tensor]]


@dataclass(frozen=True)
class ErrorAllowance:
    """What a rung computes in. `trials` gives ever more runs that only this precision disturbs."""

    floor: float
    trials: Callable[[], Iterator[Trials[Calls]]]
    bits: int | None = None
    simulation: Calls | None = None
    # Calls whose inputs are as large as the others', so that a small output does not mean a small error.
    usual_calls: Collection[int] = ()


@dataclass(frozen=True)
class Rung:
    name: str
    stage: Stage
    calls: Calls
    # None for the simulation: its values set the backend's bound, so only its structure is judged.
    precision: ErrorAllowance | None
    # Positions of outputs that cannot be read on this rung.
    hidden: Collection[int] = ()


@dataclass(frozen=True)
class Verdict:
    """`status` is pass, inconclusive or mismatch; placement is not the judge's concern."""

    status: Status
    outputs: Sequence[Output]
    stage: Stage | None = None
    rung: str | None = None
    message: str = ""
    warnings: Sequence[str] = field(default=())
    # Whether it is inconclusive because something could not be seen at all, and not for want of accuracy.
    blind: bool = False
    # The names of the outputs that make it inconclusive, in any call.
    doubted: Sequence[str] = ()
    circumstance: Circumstance | None = None


def judge(names: Sequence[str], reference: Calls, rungs: Sequence[Rung], input_scale: float = 0.0) -> Verdict:
    """The last rung is the backend's. A doubt about an earlier one does not matter if that one is right."""
    judged: list[tuple[Output, Opinion]] = []
    for rung in rungs:
        judged = [
            each
            for call in range(len(reference))
            for each in _judge_call(names, reference, rung, call, input_scale)
        ]
        for output, opinion in judged:
            if isinstance(opinion, Wrong):
                message = f"{output.name}: {output.detail}"
                if rung.stage is not Stage.RUN:
                    message += f" (in the {rung.name})"
                return Verdict(Status.MISMATCH, [each for each, _ in judged], rung.stage, rung.name, message)

    outputs = [output for output, _ in judged]
    worst_first = sorted(judged, key=lambda each: (each[0].required_db or 0.0, each[0].sqnr_db or 0.0))
    for output, opinion in worst_first:
        if isinstance(opinion, Unsure):
            message, doubted = f"{output.name}: {opinion.reason}", _doubted(names, rungs[-1], judged)
            return Verdict(Status.INCONCLUSIVE, outputs, Stage.COMPARE, message=message, doubted=doubted)
    coarse = [
        f"{output.name} is checked to {output.required_db:.0f} dB only, as the precision explains that much"
        for output, _ in worst_first
        if output.required_db is not None and output.required_db < _COARSE_DB
    ]
    unchecked = [
        f"{out.name}: {each.warning}" for out, each in worst_first if isinstance(each, Right) and each.warning
    ]
    return Verdict(Status.PASS, outputs, warnings=coarse[:1] + unchecked[:1])


def _doubted(names: Sequence[str], rung: Rung, judged: Sequence[tuple[Output, Opinion]]) -> list[str]:
    """Name the outputs that some call leaves in doubt. `judged` has each call's readable outputs in turn."""
    readable = [name for index, name in enumerate(names) if index not in rung.hidden]
    opinions = zip(cycle(readable), (opinion for _, opinion in judged))
    return list(dict.fromkeys(name for name, opinion in opinions if isinstance(opinion, Unsure)))


def _judge_call(
    names: Sequence[str], reference: Calls, rung: Rung, call: int, input_scale: float
) -> list[tuple[Output, Opinion]]:
    prefix = f"call {call + 1}, " if call else ""
    if (count := len(rung.calls[call])) != len(names):
        found = Violation(call=call, kind=Check.COUNT, measured=count, bound=len(names))
        detail = f"{count} returned, expected {len(names)}"
        return [
            (
                Output(prefix + "outputs", problem=found.kind.problem, detail=detail, violation=found),
                Wrong(found),
            )
        ]
    return [
        _judge_output(prefix + name, reference, rung, call, index, input_scale)
        for index, name in enumerate(names)
        if index not in rung.hidden
    ]


def _judge_output(
    name: str, reference: Calls, rung: Rung, call: int, index: int, input_scale: float
) -> tuple[Output, Opinion]:
    got, expected, precision = rung.calls[call][index], reference[call][index], rung.precision
    simulation = precision.simulation[call][index].values if precision and precision.simulation else None
    shape, wanted = got.values.shape, expected.values.shape

    opinion: Opinion = Right()
    detail = ""
    if shape != wanted:
        opinion = Wrong(Violation(kind=Check.SHAPE, measured=len(shape), bound=len(wanted)))
        detail = f"shape {list(shape)}, expected {list(wanted)}"
    elif got.dtype != expected.dtype:
        opinion, detail = Wrong(Violation(kind=Check.DTYPE)), f"dtype {got.dtype}, expected {expected.dtype}"
    elif precision:
        opinion = judge_values(got.values, _expectation(reference, rung, call, index, input_scale))
        if not isinstance(opinion, Right) and call in precision.usual_calls:
            opinion = _among_calls(opinion, reference, rung, call, index)
        if isinstance(opinion, Wrong):
            detail = describe(opinion.violation, got.values, expected.values)

    with np.errstate(all="ignore"):
        figures = measure(got.values, expected.values) if shape == wanted else (None,) * 3
        simulation_db = None if simulation is None else round(measure(simulation, expected.values)[0], 2)
    if np.isnan(expected.values).all() and expected.values.size and not isinstance(opinion, Wrong):
        # NaN for NaN is the right answer, but has no signal to call exact.
        figures = (None,) * 3
    required = None if isinstance(opinion, Unsure) else opinion.required_db
    violation = replace(opinion.violation, call=call, output=index) if isinstance(opinion, Wrong) else None
    output = Output(
        name=name,
        shape=shape,
        dtype=got.dtype,
        sqnr_db=figures[0] and round(figures[0], 2),
        required_db=required and round(required, 2),
        simulation_db=simulation_db,
        max_error=figures[1],
        mean_error=figures[2],
        problem=violation.kind.problem if violation else None,
        detail=opinion.reason if isinstance(opinion, Unsure) else detail,
        violation=violation,
    )
    return output, opinion


def _expectation(
    reference: Calls, rung: Rung, call: int, index: int, input_scale: float = 0.0
) -> Expectation:
    """Return what one output of one call is held to."""
    expected, precision = reference[call][index].values, rung.precision
    assert precision
    simulation = precision.simulation[call][index].values if precision.simulation else None

    def of_this_output(answers: Sequence[Calls]) -> list[Values]:
        return [
            values for answer in answers if (values := answer[call][index].values).shape == expected.shape
        ]

    def trials() -> Iterator[Trials[Values]]:
        for lot in precision.trials():
            yield Trials(of_this_output(lot.rounded), of_this_output(lot.jittered), lot.final)

    clamps = rung.stage is Stage.QUANTIZE
    return Expectation(expected, precision.floor, trials, precision.bits, simulation, input_scale, clamps)


def _among_calls(opinion: Opinion, reference: Calls, rung: Rung, call: int, index: int) -> Opinion:
    """Reconsider one call's output beside the same output of the other calls."""
    if any(len(outputs) != len(reference[call]) for outputs in rung.calls):
        return opinion
    actual = [outputs[index].values for outputs in rung.calls]
    expected = [_expectation(reference, rung, other, index) for other in range(len(reference))]
    with np.errstate(all="ignore"):
        return among_calls(opinion, call, actual, expected)
