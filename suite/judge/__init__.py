"""Compares each rung of a pair with the eager reference. The first rung that departs takes the blame."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from suite.judge.bounds import FLOAT32_FLOOR, HTP_FLOOR
from suite.judge.outputs import Opinion, Right, Unsure, Values, Wrong, Yardstick, judge_values, measure
from suite.result import Output, Problem, Stage, Status

_COARSE_DB = 20.0


@dataclass(frozen=True)
class Tensor:
    """A tensor as the judge sees it. NumPy lacks some dtypes, so the name is kept apart."""

    values: Values
    dtype: str


# The outputs of each call, in order.
Calls = Sequence[Sequence[Tensor]]


@dataclass(frozen=True)
class Precision:
    """What a rung computes in. `trials` gives runs of the model that only this precision disturbs."""

    floor: float
    trials: Callable[[], Sequence[Calls]]
    bits: int | None = None
    simulation: Calls | None = None

    @staticmethod
    def floating(half: bool, trials: Callable[[], Sequence[Calls]]) -> "Precision":
        return Precision(HTP_FLOOR if half else FLOAT32_FLOOR, cache(trials))

    @staticmethod
    def quantized(bits: int, trials: Callable[[], Sequence[Calls]], simulation: Calls | None) -> "Precision":
        return Precision(HTP_FLOOR, cache(trials), bits, simulation)


@dataclass(frozen=True)
class Rung:
    name: str
    stage: Stage
    calls: Calls
    # None for the simulation: its values set the backend's bound, so only its structure is judged.
    precision: Precision | None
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
                message = f"{output.name}: {opinion.detail}"
                if rung.stage is not Stage.RUN:
                    message += f" (in the {rung.name})"
                return Verdict(Status.MISMATCH, [each for each, _ in judged], rung.stage, rung.name, message)

    outputs = [output for output, _ in judged]
    for output, opinion in judged:
        if isinstance(opinion, Unsure):
            return Verdict(
                Status.INCONCLUSIVE, outputs, Stage.COMPARE, message=f"{output.name}: {opinion.reason}"
            )
    coarse = [
        f"{output.name} is checked to {output.required_db:.0f} dB only, as the precision explains that much"
        for output in outputs
        if output.required_db is not None and output.required_db < _COARSE_DB
    ]
    return Verdict(Status.PASS, outputs, warnings=coarse[:1])


def _judge_call(
    names: Sequence[str], reference: Calls, rung: Rung, call: int, input_scale: float
) -> list[tuple[Output, Opinion]]:
    prefix = f"call {call + 1}, " if call else ""
    actual = rung.calls[call]
    if len(actual) != len(names):
        wrong = Wrong(Problem.COUNT, f"{len(actual)} returned, expected {len(names)}")
        return [(Output(prefix + "outputs", problem=wrong.problem, detail=wrong.detail), wrong)]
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
    shape = got.values.shape
    opinion: Opinion = Right()
    if shape != expected.values.shape:
        opinion = Wrong(Problem.SHAPE, f"shape {list(shape)}, expected {list(expected.values.shape)}")
    elif got.dtype != expected.dtype:
        opinion = Wrong(Problem.DTYPE, f"dtype {got.dtype}, expected {expected.dtype}")
    elif precision:
        yardstick = Yardstick(
            expected.values,
            precision.floor,
            lambda: [trial[call][index].values for trial in precision.trials()],
            precision.bits,
            simulation,
            input_scale,
            clamps=rung.stage is Stage.QUANTIZE,
        )
        opinion = judge_values(got.values, yardstick)

    with np.errstate(all="ignore"):
        figures = measure(got.values, expected.values) if shape == expected.values.shape else (None,) * 3
        simulation_db = None if simulation is None else round(measure(simulation, expected.values)[0], 2)
    required = None if isinstance(opinion, Unsure) else opinion.required_db
    output = Output(
        name=name,
        shape=shape,
        dtype=got.dtype,
        sqnr_db=figures[0] and round(figures[0], 2),
        required_db=required and round(required, 2),
        simulation_db=simulation_db,
        max_error=figures[1],
        mean_error=figures[2],
        problem=opinion.problem if isinstance(opinion, Wrong) else None,
        detail=opinion.detail if isinstance(opinion, Wrong) else getattr(opinion, "reason", ""),
    )
    return output, opinion
