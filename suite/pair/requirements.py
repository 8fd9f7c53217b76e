"""Adds the accuracy against the float model to a verdict, and applies --require. Runs in the child."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from suite.core.errors import UsageError
from suite.judge import Verdict
from suite.judge.accuracy import missed, worst
from suite.judge.bounds import LOST_SIGNAL_DB
from suite.pair.answers import TaskFigures, task_figures
from suite.pair.clipping import lost_signal_cause
from suite.pair.job import PairJob
from suite.pair.judged_tensors import Outputs
from suite.records.answers import AGREEMENT, no_agreement
from suite.records.result import EXACT_DB, REQUIREMENT, Accuracy, Stage, Status

# The least value that --require allows for each metric. Such a value is called a bar here.
Required = Mapping[str, float]


def with_accuracy(
    verdict: Verdict, job: PairJob, outputs: Outputs, required: Required, answers: TaskFigures | None = None
) -> dict[str, Any]:
    """Return the result's fields for this verdict, with its accuracy measured and --require applied.

    `answers` is for a task whose figures are not read from these outputs alone.
    """
    for warning in verdict.warnings:
        job.warn(warning)
    rows = job.evidence.accuracy(outputs)
    metrics = worst([row.backend for row in rows])
    simulated = worst([row.simulation for row in rows])
    verdict = _with_doubts(verdict, job, rows, required)
    fields: dict[str, Any] = {"accuracy": rows, "metrics": metrics}
    if answers := answers or task_figures(job, outputs):
        metrics.update(answers.metrics)
        fields["task"] = answers.record
        if answers.record.simulated_agreement is not None:
            simulated[AGREEMENT] = answers.record.simulated_agreement

    if required and _can_apply(required, verdict, job, metrics, answers):
        if missed_names := missed(metrics, required):
            fields["missed"] = missed_names
            bars = {name: required[name] for name in missed_names}
            verdict = _with_missed_bars(verdict, metrics, simulated, bars)
            if job.subject.float_outputs and (cause := lost_signal_cause(job.subject)):
                verdict = replace(verdict, message=f"{verdict.message}: {cause}")
        else:
            verdict = _with_met_bars(verdict, job, rows, required, metrics)
    if verdict.status is Status.SKIP:
        fields["circumstance"] = verdict.circumstance
    return fields | {
        "status": verdict.status,
        "stage": verdict.stage,
        "rung": verdict.rung,
        "message": verdict.message,
        "outputs": verdict.outputs,
    }


def is_blind(verdict: Verdict, job: PairJob, outputs: Outputs, required: Required) -> bool:
    """Say whether these outputs are inconclusive for a reason that no bar can settle."""
    return _with_doubts(verdict, job, job.evidence.accuracy(outputs), required).blind


def _with_doubts(verdict: Verdict, job: PairJob, rows: Sequence[Accuracy], required: Required) -> Verdict:
    """Make a right answer inconclusive where it shows nothing.

    That is where a recipe quantizes nothing, where the model gives only NaN, and where a quantized file has
    lost the signal of its float model, whose outputs are `subject.float_outputs`.
    """
    if verdict.status is Status.SKIP and job.recipe.precisions:
        message = f"the recipe leaves nothing quantized, so this run says nothing of {job.evidence.precision}"
        return replace(verdict, status=Status.INCONCLUSIVE, message=message)
    if verdict.status not in (Status.PASS, Status.INCONCLUSIVE):
        return verdict

    # A built-in case may be about NaN. A model that is meant to ship is not.
    is_meant_to_ship = required or job.is_model_file or job.subject.task_record()
    if is_meant_to_ship and (nan_outputs := job.evidence.nan_outputs()):
        message = (
            f"{nan_outputs[0]}: the model itself gives nothing but NaN, so there is no accuracy to measure. "
            "Give inputs on which it gives numbers"
        )
        return replace(verdict, status=Status.INCONCLUSIVE, stage=Stage.COMPARE, message=message, blind=True)

    lost_rows = [row for row in rows if row.backend.get("sqnr", EXACT_DB) < LOST_SIGNAL_DB]
    if job.subject.float_outputs and lost_rows:
        return _with_lost_signal(verdict, job, lost_rows)
    return verdict


def _with_lost_signal(verdict: Verdict, job: PairJob, lost_rows: Sequence[Accuracy]) -> Verdict:
    """Put in doubt the outputs that are too far from the float model's, and name the likely cause."""
    sqnr = min(row.backend["sqnr"] for row in lost_rows)
    cause = lost_signal_cause(job.subject) or "quantization has lost the signal, or that is another model"
    message = f"it is at {sqnr:.1f} dB from the float model: {cause}"
    if verdict.status is Status.INCONCLUSIVE:
        message = f"{verdict.message}; {message}"
    doubted = [*verdict.doubted, *(row.name for row in lost_rows)]
    return replace(verdict, status=Status.INCONCLUSIVE, stage=Stage.COMPARE, message=message, doubted=doubted)


def _can_apply(
    required: Required,
    verdict: Verdict,
    job: PairJob,
    metrics: Mapping[str, float],
    answers: TaskFigures | None,
) -> bool:
    """Say whether there are figures to hold to the bar. Refuse a bar that this model has no figure for."""
    unmeasured = sorted(required.keys() - metrics.keys())
    if verdict.status is Status.MISMATCH:
        return verdict.stage is Stage.RUN and not unmeasured
    if not unmeasured:
        return True
    if verdict.blind or job.evidence.nan_outputs():
        return False
    if job.already_quantized and not job.subject.float_outputs:
        raise UsageError(
            "--require is against the float model, and this one came quantized. Give --reference."
        )
    if AGREEMENT in unmeasured:
        raise UsageError(no_agreement(answers.obstacle if answers else "the model has no task"))
    if unmeasured == ["top1"]:
        needs = "a first output of floats with classes on its last axis"
    else:
        needs = "a float output that is not empty"
    raise UsageError(f"--require {unmeasured[0]} needs {needs}. Drop it, or give --postprocess.")


def _with_met_bars(
    verdict: Verdict, job: PairJob, rows: Sequence[Accuracy], required: Required, metrics: Mapping[str, float]
) -> Verdict:
    """Let a bar that is met settle a doubt, but only about the outputs that it measured whole.

    A `blind` verdict is in doubt about something that no output shows, so no bar can settle it.
    """
    if verdict.status is Status.MISMATCH:
        return verdict
    measured = {row.name for row in rows if required.keys() & row.backend.keys() and not row.unmeasured}
    if verdict.status is Status.INCONCLUSIVE and verdict.doubted and not verdict.blind:
        if open_doubts := [name for name in dict.fromkeys(verdict.doubted) if name not in measured]:
            obstacle = (
                _why_agreement_shows_nothing(job, metrics[AGREEMENT])
                if AGREEMENT in required
                else _not_measured(open_doubts)
            )
            if obstacle:
                return replace(verdict, message=f"{verdict.message}. {obstacle}")
        job.warn(f"it meets --require, and without that would be inconclusive: {verdict.message}")
        verdict = replace(verdict, status=Status.PASS, stage=None, message="")
    if AGREEMENT in required:
        # The task's answer is all that the model is for, so that bar speaks for every output.
        return verdict
    names = job.evidence.names()
    names_without_buffers = names[: len(names) - len(job.mutated_buffers)]
    if unmeasured := [name for name in names_without_buffers if name not in measured]:
        job.warn(_not_measured(unmeasured))
    return verdict


def _why_agreement_shows_nothing(job: PairJob, agreement: float) -> str:
    """Say that a model which has collapsed to one answer would agree as often, or return "" if not."""
    floats, _ = job.evidence.float_and_simulated_outputs()
    assert floats
    if agreement > job.subject.constant_agreement(floats):
        return ""
    return (
        f"--require {AGREEMENT} is met, but a model that always gives one answer would agree as often. "
        "Judge more samples, whose answers differ"
    )


def _not_measured(names: Sequence[str]) -> str:
    return (
        f"--require does not measure {', '.join(names)}: sqnr and cosine cover the finite values of float "
        "outputs, and top1 the first output. A --postprocess can turn any output into floats"
    )


def _with_missed_bars(
    verdict: Verdict, metrics: Mapping[str, float], simulated: Mapping[str, float], bars: Required
) -> Verdict:
    """Blame bars that were missed on the quantizer if its simulation misses one too, and else on the run."""
    message = "; ".join(
        f"{name} is {metrics[name]:.6g}, and --require asks for {least:g}" for name, least in bars.items()
    )
    if missed_on_cpu := [
        name for name, least in bars.items() if name in simulated and simulated[name] < least
    ]:
        name = missed_on_cpu[0]
        message += f". The quantized model has {name} {simulated[name]:.6g} on the CPU already"
        if verdict.status is Status.MISMATCH:
            message += f". The backend is wrong as well, as a run without --require shows: {verdict.message}"
        return replace(
            verdict, status=Status.MISMATCH, stage=Stage.QUANTIZE, rung=REQUIREMENT, message=message
        )
    if verdict.status is Status.MISMATCH:
        return replace(verdict, message=f"{verdict.message}; {message}")
    return replace(verdict, status=Status.MISMATCH, stage=Stage.RUN, rung=REQUIREMENT, message=message)
