"""Each rewrite for a fault or for speed keeps the float answer, in both formats. Nothing here is lowered."""

import onnx_ir as ir
import pytest
import torch

from suite.flows import onnx_on_cpu
from suite.flows.places import origin
from suite.graph.taps import taps_of
from suite.ops._kit import Fn
from suite.pair import rewriting
from suite.records.recipe import AppliedRewrite, RecipeError
from suite.rewrites.for_speed import FOR_SPEED
from suite.rewrites.onnx_edits import model_node_of
from suite.rewrites.workarounds import WORKAROUNDS
from suite.sources.onnx_subject import OnnxSubject
from suite.sources.torch_subject import TorchSubject
from tests.rewrites.spellings import IN_ONNX, IN_TORCH, on

EXAMPLES = [
    # Exporting costs most of a PyTorch example's time, so the quick tests take one for each rewrite.
    pytest.param(
        name,
        build,
        id=f"{name}-{kind}-{number}",
        marks=[pytest.mark.full] if kind == "torch" and number else [],
    )
    for kind, table in (("torch", IN_TORCH), ("onnx", IN_ONNX))
    for name, builders in table.items()
    for number, build in enumerate(builders)
]


def exported(build):
    torch.manual_seed(0)
    model, inputs = build()
    if isinstance(model, torch.nn.Module):
        subject = TorchSubject(model, inputs)
    else:
        subject = OnnxSubject(ir.from_proto(model), [inputs])
    reference = subject.reference(keeps_state=True)
    subject.export()
    return subject, reference


def rewrite(subject, *names, check=lambda outputs: ""):
    return rewriting.rewritten(subject, [AppliedRewrite(name) for name in names], check)


def outputs_of(subject, model):
    if model.onnx_model:
        return [onnx_on_cpu(model.onnx_model)(inputs) for inputs in subject.calls]
    return subject.run_module(model.program.module(check_guards=False), subject.calls)


def test_every_rewrite_has_examples_in_each_of_its_formats():
    rows = [*WORKAROUNDS, *FOR_SPEED]
    assert {row.name for row in rows if row.in_torch} == IN_TORCH.keys()
    assert {row.name for row in rows if row.in_onnx} == IN_ONNX.keys()


@pytest.mark.parametrize(("name", "build"), EXAMPLES)
def test_a_rewrite_keeps_the_answer_and_marks_each_new_node(name, build):
    subject, reference = exported(build)
    model = rewrite(subject, name)
    torch.testing.assert_close(outputs_of(subject, model), reference, rtol=1e-5, atol=1e-5)
    torch.testing.assert_close(subject.run(subject.calls), reference, rtol=0, atol=0)
    if model.onnx_model:
        origins = {model_node_of(node) for node in ir.load(model.onnx_model).graph}
    else:
        calls = (node for node in model.program.graph.nodes if hasattr(node.target, "namespace"))
        origins = {origin(node.meta.get("stack_trace")) for node in calls}
    assert origins <= subject.nodes.keys()


@pytest.mark.parametrize("build", [*IN_TORCH["fold_to_rank_4"], *IN_ONNX["fold_to_rank_4"]])
def test_folding_leaves_no_tensor_above_rank_4_and_explain_sees_the_users_nodes(build):
    subject, reference = exported(build)
    taps = taps_of(subject, rewrite(subject, "fold_to_rank_4"))
    values, outputs = taps.evaluate(subject.calls[0], {})
    torch.testing.assert_close([outputs], reference, rtol=1e-5, atol=1e-5)
    assert max(value.ndim for value in values.values()) == 4
    names = [step.name for step in taps.steps]
    assert len(names) == len(set(names))
    assert [step.op for step in taps.steps] == [subject.nodes[name][0] for name in names]
    computed = {result for step in taps.steps for result in step.results}
    assert all(computed.intersection(step.reads()) for step in taps.steps[1:])
    (tapped,) = taps.tapped(taps.tappable(values)).reference(keeps_state=True)
    torch.testing.assert_close(list(tapped), [values[name] for name in taps.tappable(values)])


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(on(torch.nn.Conv1d(63, 2, 3), (1, 63, 400)), id="narrow"),
        pytest.param(on(torch.nn.Conv1d(64, 2, 3), (1, 64, 129)), id="short"),
        pytest.param(on(torch.nn.Conv1d(64, 2, 128, padding=64), (1, 64, 200)), id="wide_window"),
        pytest.param(on(torch.nn.functional.conv1d, (1, 64, 400), (2, 64, 3)), id="computed_weight"),
    ],
)
def test_a_convolution_that_would_not_gain_is_not_cut_into_rows(build):
    subject, _ = exported(build)
    assert rewriting.fitting(subject, [AppliedRewrite("conv1d_in_rows")]) == {}


def test_an_index_that_the_model_updates_is_not_taken_for_a_constant():
    def next_row(x, position):
        row = x[position]
        position[:1].add_(1)
        return row

    subject, _ = exported(on(next_row, (4, 3), position=torch.tensor([0])))
    assert rewriting.fitting(subject, [AppliedRewrite("index_as_gather")]) == {}


def test_a_node_with_a_dynamic_size_is_left_alone_and_the_size_stays_dynamic():
    model = Fn(lambda x, y: (x.logsumexp(-1), y.logsumexp(-1)))
    inputs = (torch.randn(3, 2), torch.randn(3))
    subject = TorchSubject(model, inputs, dynamic_shapes=({0: torch.export.Dim("rows", max=9)}, None))
    subject.reference(keeps_state=True)
    subject.export()
    rewritten = rewrite(subject, "keep_exp_small")
    assert rewritten.changes == [("keep_exp_small", ["logsumexp_1"])]
    assert rewritten.program.module()(torch.ones(5, 2), torch.ones(3))[0].shape == (5,)


def test_the_rewrite_that_changes_the_answer_is_named():
    # Float32 cannot hold this number, so the answer does change.
    subject, reference = exported(on(lambda x: (x**2, x - 1), torch.tensor([2**24 + 3])))

    def check(outputs):
        return "" if outputs[0][1].equal(reference[0][1]) else "it differs"

    with pytest.raises(RecipeError, match=r"compute_in_float changes this model's answer .* it differs"):
        rewrite(subject, "square_by_multiplying", "compute_in_float", check=check)
    entries = [AppliedRewrite("square_by_multiplying"), AppliedRewrite("compute_in_float", optional=True)]
    assert rewriting.rewritten(subject, entries, check).changes == [("square_by_multiplying", ["pow_1"])]


def test_fitting_tries_each_rewrite_on_the_model_as_it_was_given():
    subject, _ = exported(on(lambda x: torch.nn.functional.avg_pool2d(x, 2, ceil_mode=True), (1, 2, 5, 5)))
    fits = rewriting.fitting(subject, [AppliedRewrite(row.name) for row in WORKAROUNDS])
    assert fits == {name: ["avg_pool2d"] for name in ("give_default_list", "pad_then_pool", "pool_as_matmul")}


def test_a_rewrite_for_the_other_format_is_refused_unless_it_is_optional():
    subject, _ = exported(IN_ONNX["mean_as_pool"][0])
    with pytest.raises(RecipeError, match="apply_alpha does not apply to an ONNX file"):
        rewrite(subject, "apply_alpha")
    assert rewriting.rewritten(subject, [AppliedRewrite("apply_alpha", optional=True)], print) is None


@pytest.mark.parametrize(
    "attention",
    [
        lambda q, k: (q @ k.mT).softmax(-2),
        lambda q, k: ((q @ k.mT) * q[..., :1]).tanh().softmax(-1),
        lambda q, k: ((q @ k.mT) * k[..., 0].unsqueeze(-2)).softmax(-1),
        lambda q, k: ((scores := q @ k.mT).softmax(-1), scores),
        lambda q, k: (q @ torch.ones(4, 3) + k[..., :3]).softmax(-1),
    ],
    ids=["another axis", "capped scores", "a factor for each key", "scores returned", "a classifier"],
)
def test_only_keys_whose_mean_a_softmax_ignores_lose_it(attention):
    subject, _ = exported(on(attention, (2, 5, 4), (2, 5, 4)))
    assert rewriting.fitting(subject, [AppliedRewrite("center_keys")]) == {}
