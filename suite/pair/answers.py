"""Compares the answers of a pretrained model's task on the backend with the float model's. In the child."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from suite.judge import Calls
from suite.pair.job import PairJob
from suite.pair.judged_tensors import Outputs, for_judge
from suite.records.answers import AGREEMENT, TaskRecord

_MOST_DISAGREEMENTS = 100
_LONGEST_TEXT = 1000


@dataclass(frozen=True, kw_only=True)
class TaskFigures:
    """What a task adds to a result: its metrics, such as "agreement", and its record."""

    metrics: Mapping[str, float]
    record: TaskRecord
    # Why `metrics` has no agreement, if it has none.
    obstacle: str = ""


def task_figures(job: PairJob, outputs: Outputs) -> TaskFigures | None:
    """Measure the agreement of the backend and of the simulation. Return None for a model with no task."""
    subject, record = job.subject, job.subject.task_record()
    if record is None:
        return None
    floats, simulation = job.evidence.float_and_simulated_outputs()
    backend = for_judge(outputs)
    if not (floats and _is_shaped_like(backend, floats)):
        return TaskFigures(metrics={}, record=record, obstacle="the outputs do not have the right shapes")

    tally = subject.tally(floats, backend)
    for warning in [*tally.warnings, *subject.padding_warnings(floats)]:
        job.warn(warning)
    if tally.share is None:
        return TaskFigures(metrics={}, record=record, obstacle=next(iter(tally.warnings), ""))
    disagreements = [
        replace(row, sample=row.sample[:_LONGEST_TEXT], backend=row.backend[:_LONGEST_TEXT])
        for row in tally.disagreements[:_MOST_DISAGREEMENTS]
    ]
    record = replace(record, compared=tally.compared, disagreements=disagreements)
    if simulation and _is_shaped_like(simulation, floats):
        record = replace(record, simulated_agreement=subject.tally(floats, simulation).share)
    return TaskFigures(metrics={AGREEMENT: tally.share}, record=record)


def _is_shaped_like(calls: Calls, right: Calls) -> bool:
    def shapes(run: Calls) -> list[list[tuple[int, ...]]]:
        return [[output.values.shape for output in outputs] for outputs in run]

    return shapes(calls) == shapes(right)
