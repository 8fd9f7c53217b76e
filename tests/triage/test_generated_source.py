"""Ruff accepts every kind of script and case that triage writes."""

from dataclasses import replace

import pytest

from suite.flows import BUILT_IN
from suite.flows.lowering import Setup
from suite.graph.nodes import Cut, ReducedModel
from suite.probes.outcome import ProbeResult
from suite.records.result import Check, Output, Region, Stage, Violation
from suite.triage import script
from suite.triage.adoption import adopt, as_case
from tests.triage.builders import pair_run, ruff_complaints

SOURCE = """\
class Model(torch.nn.Module):
    def forward(self, x):
        return x


model = Model().eval()
inputs = (torch.ones(2, 8),)"""
PLAIN = ReducedModel(source=SOURCE, outputs=["y"], tensors=[["x", "float32", [2, 8]]])
TWO_CALLS = replace(PLAIN, source=f"{SOURCE}\ncalls = [inputs, inputs]", calls=2)
MODELS = {
    "plain": PLAIN,
    "two_outputs": replace(PLAIN, outputs=["y", "z"], finite_outputs=False),
    "two_calls": TWO_CALLS,
    "calibrated": replace(PLAIN, source=f"{SOURCE}\ncalibration = [inputs]", calibration=1),
    "dynamic": replace(TWO_CALLS, source=f"{TWO_CALLS.source}\ndynamic_shapes = (None,)", dynamic=True),
    "mutated_input": replace(PLAIN, mutated_inputs=[0]),
    "mutated_buffer": replace(PLAIN, mutated_buffers=["cache"]),
}
ONNX_SOURCE = 'model = onnx.load("model.onnx")\ninputs = (torch.ones(2, 8),)'
ONNX_PLAIN = replace(PLAIN, source=ONNX_SOURCE, imports=["import onnx"])
ONNX_MODELS = {
    "onnx": ONNX_PLAIN,
    "onnx_two_calls": replace(ONNX_PLAIN, source=f"{ONNX_SOURCE}\ncalls = [inputs, inputs]", calls=2),
    "onnx_quantized": replace(ONNX_PLAIN, quantized=True),
}
REGIONS = [Region(element=[1, 2]), Region(axis=1, ranges=[[0, 1], [3, 6]]), Region(least=0.25, most=1.0)]


def mismatch(flow, stage, rung, kind=Check.SQNR, region=REGIONS[0], **fields):
    violation = Violation(kind=kind, region=region, bound=40.0)
    outputs = [Output("output", problem=kind.problem, violation=violation)]
    return pair_run("a", flow, "mismatch", stage=Stage(stage), rung=rung, outputs=outputs, **fields)


def failures_of(flow, model, *, onnx):
    """Yield an error at each stage of a flow, and a wrong answer from each of its intermediate models."""
    setup = Setup(soc="SM8650", from_onnx=onnx, already_quantized=model.quantized)
    snippets = list(flow.snippets(setup).values())
    for stage in dict.fromkeys([Stage.EXPORT, *(snippet.stage for snippet in snippets)]):
        yield pair_run("a", flow.name, "error", stage=Stage(stage))
    if not onnx:
        yield mismatch(flow.name, Stage.EXPORT, "exported graph")
    # An ONNX model's run at the export stage is its reference, and so is never wrong.
    for snippet in snippets:
        if snippet.rung and not (onnx and snippet.stage == Stage.EXPORT):
            yield mismatch(flow.name, snippet.stage, snippet.rung)
    yield mismatch(flow.name, Stage.RUN, "backend", unwritten_memory=True, quantized_edges=True)


def scripts_of_every_flow():
    """Yield a name and the arguments of `script.write`, for each flow, kind of model and way to fail."""
    for flow in BUILT_IN.values():
        models = MODELS | ONNX_MODELS if flow.takes_onnx else MODELS
        for name, model in models.items():
            onnx = name in ONNX_MODELS
            for number, failure in enumerate(failures_of(flow, model, onnx=onnx)):
                yield f"{flow.name}_{name}_{number}", failure, model, onnx


def test_the_script_of_each_flow_model_and_stage(tmp_path):
    for name, failure, model, onnx in scripts_of_every_flow():
        source = script.write(failure, model, onnx=onnx, summary='A """summary\\', corrupts_heap=True)
        (tmp_path / f"{name}.py").write_text(source)
    assert ruff_complaints(tmp_path) == ""


def test_the_script_of_each_check(tmp_path):
    for kind in Check:
        regions = [REGIONS[1]] if kind is Check.SHIFT else REGIONS
        for flow in ("qnn", "ort_qnn_8a8w"):
            for number, region in enumerate(regions):
                failure = mismatch(flow, Stage.RUN, "backend", kind, region)
                source = script.write(failure, MODELS["two_outputs"], onnx=False, summary="A summary.")
                (tmp_path / f"{kind}_{flow}_{number}.py").write_text(source)
    assert ruff_complaints(tmp_path) == ""


def test_the_case_of_each_model_and_a_file_that_adopts_them_all(tmp_path):
    for name, model in MODELS.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "case.py").write_text(as_case(f"crash-{name}", "A `title`", model))
    assert len(adopt([tmp_path / name for name in MODELS], tmp_path / "found.py")) == len(MODELS)
    assert ruff_complaints(tmp_path) == ""


@pytest.mark.full
def test_the_scripts_and_cases_of_real_models(prober, pair, tmp_path):
    for name in ("stateful", "dynamic", "branches", "calibrated"):
        failure = pair("shapes.py", name, "portable")
        model = prober.reduced(failure, Cut(prober.graph(failure).nodes))
        source = script.write(ProbeResult(failure.result, ""), model, onnx=False, summary="A summary.")
        (tmp_path / f"{name}_repro.py").write_text(source)
        (tmp_path / f"{name}_case.py").write_text(as_case(f"error-{name}", "A title", model))
    assert ruff_complaints(tmp_path) == ""
