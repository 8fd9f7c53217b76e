"""Adds the accuracy against the float model to a verdict, and applies --require. Runs in the child."""

from collections.abc import Mapping
from typing import Any

from suite.core.errors import UsageError
from suite.judge import Verdict
from suite.judge.accuracy import missed, worst
from suite.judge.bounds import LOST_SIGNAL_DB
from suite.pair.evidence import Outputs
from suite.pair.job import PairJob
from suite.records.result import REQUIREMENT, Stage, Status


def with_accuracy(
    verdict: Verdict, job: PairJob, outputs: Outputs, required: Mapping[str, float]
) -> dict[str, Any]:
    """The result's fields."""
    for warning in verdict.warnings:
        job.warn(warning)
    rows = job.evidence.accuracy(outputs)
    metrics, simulated = worst([row.backend for row in rows]), worst([row.simulation for row in rows])
    fields = {name: getattr(verdict, name) for name in ("status", "stage", "rung", "message", "outputs")}
    fields |= {"accuracy": rows, "metrics": metrics}
    if (
        verdict.status is Status.PASS
        and job.subject.float_outputs
        and metrics.get("sqnr", 99) < LOST_SIGNAL_DB
    ):
        doubt = f"it is at {metrics['sqnr']:.1f} dB from --reference: "
        doubt += "quantization has lost the signal, or that is another model"
        fields |= {"status": Status.INCONCLUSIVE, "stage": Stage.COMPARE, "message": doubt}
    if verdict.status is Status.SKIP and job.recipe.precisions:
        doubt = f"the recipe leaves nothing quantized, so this run says nothing of {job.evidence.precision}"
        fields |= {"status": Status.INCONCLUSIVE, "message": doubt}
    is_wrong = verdict.status is Status.MISMATCH
    if not required or (is_wrong and (verdict.stage is not Stage.RUN or not rows)):
        return fields

    if unknown := sorted(required.keys() - metrics.keys()):
        if job.already_quantized and not job.subject.float_outputs:
            raise UsageError(
                "--require is against the float model, and this one came quantized. Give --reference."
            )
        needs = (
            "a first output of floats with classes on its last axis"
            if unknown == ["top1"]
            else "a float output"
        )
        raise UsageError(f"--require {unknown[0]} needs {needs}. Drop it, or give --postprocess.")
    if not (names := missed(metrics, required)):
        if fields["status"] is Status.INCONCLUSIVE and not verdict.blind:
            job.warn(f"it meets --require, and without that would be inconclusive: {fields['message']}")
            fields |= {"status": Status.PASS, "stage": None, "message": ""}
        return fields

    message = "; ".join(
        f"{name} is {metrics[name]:.6g}, and --require asks for {required[name]:g}" for name in names
    )
    fields["missed"] = names
    if simulated and (too := missed(simulated, {name: required[name] for name in names})):
        message += f". The quantized model has {too[0]} {simulated[too[0]]:.6g} on the CPU already"
        return fields | {
            "status": Status.MISMATCH,
            "stage": Stage.QUANTIZE,
            "rung": REQUIREMENT,
            "message": message,
        }
    if is_wrong:
        return fields | {"message": f"{verdict.message}; {message}"}
    return fields | {"status": Status.MISMATCH, "stage": Stage.RUN, "rung": REQUIREMENT, "message": message}
