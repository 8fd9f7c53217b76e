"""Loads and judges a file that the user compiled. Runs in the child."""

from collections.abc import Sequence
from dataclasses import replace

from suite.core.errors import UsageError
from suite.flows import siblings
from suite.flows.base import Flow, Lowered, Runner, Tensors, activation_bits
from suite.flows.htp import SOCS, qairt
from suite.judge import Verdict
from suite.pair.evidence import Outputs
from suite.pair.float_model import check_fit
from suite.pair.job import PairJob
from suite.records.result import Stage, Status


def adopt(job: PairJob, flow: Flow, reference: Sequence[Tensors]) -> Lowered:
    """Refuses a file that is for another SoC, or does not fit its reference."""
    file, subject = job.subject.compiled, job.subject
    assert file
    job.stage(Stage.LOAD)
    lowered = flow.adopt(job, file, subject.returned if subject.calls else None)
    built = lowered.built
    assert built
    if built.socs and SOCS.get(job.soc) not in built.socs:
        names = [name for name, number in SOCS.items() if number in built.socs] or [
            f"SoC number {built.socs[0]}"
        ]
        raise UsageError(
            f"{file.name} was built for {names[0]}, and this run is for {job.soc}. Give --soc {names[0]}."
        )
    if other := _other_qairt(lowered):
        job.warn(f"{file.name} {other}")
    if subject.calls:
        check_fit("takes", built.inputs, subject.calls[0], "its reference")
        expected = reference[0][: subject.returned] if flow.keeps_state else reference[0]
        check_fit("returns", built.outputs, expected, "its reference")
    else:
        job.warn("it was only loaded. To run it and judge its outputs, give --reference")
    job.clock.send(quantized=built.quantized)
    return lowered


def load(job: PairJob, flow: Flow, lowered: Lowered) -> Runner:
    try:
        return flow.load(job, lowered)
    except Exception:
        if other := _other_qairt(lowered):
            raise UsageError(f"{lowered.artifact.name} does not load: it {other}") from None
        raise


def judge(job: PairJob, flow: Flow, lowered: Lowered, outputs: Outputs) -> Verdict:
    """A quantized file comes with no simulation, so the reference is quantized to see what that explains."""
    evidence, bits = job.evidence, activation_bits(flow.precision)
    evidence.precision = "fp32" if flow.control else "fp16"
    verdict = evidence.judge(outputs)
    if (
        verdict.status is Status.PASS
        or job.already_quantized
        or not (bits or (lowered.built and lowered.built.quantized))
    ):
        return verdict
    precision = flow.precision if bits else "8a8w"
    able = [each for each in (flow, *siblings(flow)) if each.precision == precision]
    able = [each for each in able if each.takes_onnx or not job.onnx_model]
    if not able:
        return replace(
            verdict, status=Status.INCONCLUSIVE, message=f"no flow can quantize the reference to {precision}"
        )
    if not bits:
        job.warn(
            f"the file is quantized, and was judged as {precision}. If it has more bits, give that --flow"
        )
    evidence.precision = precision
    job.simulate(min(able, key=lambda each: each.backend != flow.backend))
    job.stage(Stage.COMPARE)
    verdict = evidence.judge(outputs)
    return evidence.judge(outputs, stand_in=True) if verdict.status is Status.MISMATCH else verdict


def _other_qairt(lowered: Lowered) -> str:
    theirs, ours = lowered.built and lowered.built.qairt, qairt.build_in(qairt.libraries(None))
    if not theirs or not ours or theirs.split(".")[:3] == ours.split(".")[:3]:
        return ""
    return f"was built with QAIRT {theirs}, and this is {ours}. Build it again, or set QNN_SDK_ROOT"
