"""bfloat16, ONNX files that declare float16, and the activations that HTP fuses as tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import pytest
import torch
from onnx import numpy_helper, parser, shape_inference
from torch import Tensor, nn

from suite import ErrorModel
from suite.flows.htp import ERROR_MODEL
from suite.pair.evidence import Evidence
from suite.sources.onnx_subject import OnnxSubject
from suite.sources.subject import Subject
from suite.sources.torch_subject import TorchSubject
from tests.conftest import ROOT
from tests.judge.builders import Fn, randn

X = randn(4, 64)
RMS_NORM = """(float16[4, 64] x) => (float16[4, 64] y, float16[4, 64] z) {
    [square] a = Mul(x, x)
    b = ReduceMean<axes = [-1]>(a)
    c = Sqrt(b)
    y = Div(x, c)
    z = Neg(x)
}"""


def evidence_of(subject: Subject, errors: ErrorModel = ERROR_MODEL, **more: Any) -> Evidence:
    reference = subject.reference(keeps_state=False)
    subject.export()
    return Evidence(subject, reference, "fp16", errors, **more)


def onnx_subject(graph: str, calls: Sequence[Tensor], opset: int = 17, **constants: Any) -> OnnxSubject:
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> g {graph}')
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items())
    return OnnxSubject(ir.from_proto(shape_inference.infer_shapes(model)), [[x] for x in calls])


def rms_norm_in_half(x: Tensor, largest: float = torch.inf) -> Tensor:
    return x / (x * x).clamp(max=largest).float().mean(-1, keepdim=True).sqrt().half()


def test_a_bfloat16_model_is_held_to_its_own_rounding():
    torch.manual_seed(0)
    layers = [layer for _ in range(12) for layer in (nn.Linear(64, 64), nn.ReLU(), nn.LayerNorm(64))]
    model, x = nn.Sequential(*layers).bfloat16().requires_grad_(requires_grad=False), X.bfloat16()
    evidence = evidence_of(TorchSubject(model, (x,)))
    widely = nn.Sequential(*map(Fn, layers))
    right = torch.func.functional_call(
        widely, {name: weight.float() for name, weight in widely.named_parameters()}, x.float()
    ).bfloat16()

    verdict = evidence.judge([[right]])
    assert verdict.status == "pass" and verdict.outputs[0].sqnr_db < 40
    assert ".float()" in verdict.warnings[-1]
    for wrong in (right * 1.1, right.roll(1, 0), right.index_fill(1, torch.tensor(5), 0)):
        assert evidence.judge([[wrong]]).status == "mismatch"


@pytest.mark.parametrize("source", ["torch", "onnx"])
def test_a_backend_that_computes_in_bfloat16_is_held_to_that(source):
    def subject() -> Subject:
        if source == "torch":
            return TorchSubject(Fn(lambda x: (x + 10) - 10), (X,))
        graph = "(float[4, 64] x) => (float[4, 64] y) { a = Add(x, ten) y = Sub(a, ten) }"
        return onnx_subject(graph, [X], opset=11, ten=np.float32(10))

    # Values near 10 are moved by up to one unit in bfloat16's last place.
    answer = (X * 8).round() / 8
    assert evidence_of(subject()).judge([[answer]]).status == "mismatch"
    in_bfloat16 = evidence_of(subject(), backend_float="bfloat16")
    assert in_bfloat16.judge([[answer]]).status == "pass"
    assert in_bfloat16.judge([[answer * 1.1]]).status == "mismatch"


@pytest.mark.parametrize("largest", [torch.inf, 65504.0], ids=["infinite", "saturated"])
def test_an_overflow_in_declared_float16_is_inconclusive_and_named(largest):
    calls = [X.half(), (X * 300).half()]
    subject = onnx_subject(RMS_NORM, calls)
    evidence = evidence_of(subject)
    for outputs in ([[rms_norm_in_half(x, largest), -x] for x in calls], subject.run(subject.calls)):
        verdict = evidence.judge(outputs)
        assert (verdict.status, verdict.blind) == ("inconclusive", True)
        assert verdict.message.startswith("y: the model's own Mul (node square) reaches ")


def test_a_fault_beside_an_overflow_is_a_mismatch():
    x = (X * torch.tensor([[300.0], [1], [1], [1]])).half()
    evidence, y = evidence_of(onnx_subject(RMS_NORM, [x])), rms_norm_in_half(x)
    assert evidence.judge([[y, -x]]).status == "inconclusive"
    assert evidence.judge([[y, x]]).message.startswith("z: ")
    assert evidence.judge([[y.index_fill(0, torch.tensor(2), 0), -x]]).status == "mismatch"


def test_a_float16_file_that_does_not_overflow_is_judged_as_any_other():
    x = X.half()
    evidence = evidence_of(onnx_subject(RMS_NORM, [x]))
    verdict = evidence.judge([[rms_norm_in_half(x), -x]])
    assert (verdict.status, verdict.warnings) == ("pass", [])
    assert evidence.judge([[rms_norm_in_half(x) * 1.03, -x]]).status == "mismatch"


def test_an_overflow_that_the_reference_shows_too_is_named():
    x = (X * 5).half()
    subject = onnx_subject("(float16[4, 64] x) => (float16[4, 64] y) { y = Exp(x) }", [x])
    verdict = evidence_of(subject).judge([[x.exp().clamp(max=65504)]])
    assert verdict.status == "inconclusive" and "own Exp" in verdict.message


def test_an_overflow_that_changes_no_output_raises_no_doubt():
    x, mask = (X * 20).half(), torch.zeros(64).index_fill(0, torch.arange(32), -65504).half()
    graph = "(float16[4, 64] x) => (float16[4, 64] y) { a = Add(x, mask) y = Softmax(a) }"
    assert (x + mask).isinf().any()
    evidence = evidence_of(onnx_subject(graph, [x], mask=mask.numpy()))
    assert evidence.judge([[(x + mask).softmax(-1)]]).status == "pass"


def test_a_cancellation_in_declared_float16_is_not_the_backends_fault():
    graph = "(float16[4, 64] x) => (float16[4, 64] y) { a = Add(x, offset) y = Sub(a, offset) }"
    x = X.half()
    evidence = evidence_of(onnx_subject(graph, [x], offset=np.float16(100)))
    assert evidence.judge([[(x + 100) - 100]]).status == "pass"
    assert evidence.judge([[((x + 100) - 100) * 1.1]]).status == "mismatch"


GELUS = {
    "whole": "y = Gelu(a)",
    "by erf": "b = Div(a, root) c = Erf(b) d = Add(c, one) e = Mul(a, d) y = Mul(e, half)",
}


@pytest.mark.parametrize("spelling", [*GELUS, "torch"])
def test_the_first_trial_has_the_error_of_a_gelu_after_a_product(spelling):
    x, identity = torch.full((4, 64), 0.625), torch.eye(64)
    subject: Subject = TorchSubject(Fn(lambda x: nn.functional.gelu(x @ identity)), (x,))
    if spelling in GELUS:
        graph = f"(float[4, 64] x) => (float[4, 64] y) {{ a = MatMul(x, w) {GELUS[spelling]} }}"
        numbers = {"root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
        subject = onnx_subject(graph, [x], opset=20, w=identity.numpy(), **numbers)
    ((exact,),) = subject.reference(keeps_state=False)
    for errors, expected in ((ERROR_MODEL, 0.004), (ErrorModel(), 0.0)):
        ((rounded,),) = subject.run_rounded(half=True, errors=errors, trial=0)
        assert float((rounded - exact).mean()) == pytest.approx(expected, abs=0.0006)


@pytest.mark.parametrize("activation", ["gelu", pytest.param("silu", marks=pytest.mark.full)])
def test_nine_blocks_whose_activations_htp_fuses_pass(attempt, activation):
    result = attempt(ROOT / "benchmarks/judge_cases.py", f"nine_blocks_{activation}", "ort_qnn").result
    assert result.status == "pass" and result.sqnr_db < 40, result.message
