"""A requirement speaks only for what it measured."""

from argparse import ArgumentTypeError
from types import SimpleNamespace

import pytest
import torch

from suite.core.errors import Refusal, UsageError
from suite.judge.accuracy import accuracy
from suite.pair.judged_tensors import for_judge
from suite.pair.postprocess import Postprocess
from suite.pair.requirements import with_accuracy
from suite.planning.required import parse_requirement, requirements_by_name
from suite.records.recipe import AppliedRecipe
from suite.sources.subject import NoModel
from tests.judge.builders import evidence_for, int8, randn

X = randn(64, 10)


def outcome(model, simulation, required, *, is_model_file=True):
    """Judge an 8-bit backend that gives just what its simulation does. Return the fields and warnings."""
    evidence = evidence_for(model, (X,), "8a8w")
    warnings = []
    outputs = evidence.add_simulation(lambda calls: [simulation(*inputs) for inputs in calls], quantized=True)
    job = SimpleNamespace(
        evidence=evidence,
        warn=warnings.append,
        recipe=AppliedRecipe(),
        subject=NoModel(),
        is_model_file=is_model_file,
        already_quantized=False,
        mutated_buffers=(),
    )
    return with_accuracy(evidence.judge(outputs), job, outputs, required), warnings


@pytest.mark.parametrize("second", [lambda x: x.argmax(1), lambda x: x > 0], ids=["integers", "booleans"])
def test_a_bar_on_floats_does_not_excuse_another_output(second):
    fields, _ = outcome(lambda x: (x, second(x)), lambda x: [int8(x), second(-x)], {"cosine": 0.99})
    assert fields["status"] == "inconclusive" and "--require does not measure output[1]" in fields["message"]


def test_top1_does_not_excuse_a_second_float_output():
    fields, _ = outcome(lambda x: (x, x), lambda x: [int8(x), x.flip(0)], {"top1": 0.9})
    assert fields["status"] == "inconclusive" and "does not measure output[1]" in fields["message"]


def test_a_bar_settles_the_doubt_about_an_output_that_it_measured():
    noise = randn(64, 10, seed=1) * 0.3
    fields, warnings = outcome(lambda x: (x, x > 9), lambda x: [x + noise, x > 9], {"cosine": 0.9})
    assert fields["status"] == "pass"
    assert "would be inconclusive" in warnings[-2] and "does not measure output[1]" in warnings[-1]


@pytest.mark.parametrize("required", [{}, {"cosine": 0.99}])
def test_nan_for_nan_is_neither_exact_nor_a_pass(required):
    fields, _ = outcome(lambda x: x * torch.nan, lambda x: [x * torch.nan], required)
    assert fields["status"] == "inconclusive" and "nothing but NaN" in fields["message"]
    assert (fields["metrics"], fields["accuracy"], fields["outputs"][0].sqnr_db) == ({}, [], None)


def test_a_case_that_is_about_nan_still_passes():
    fields, _ = outcome(lambda x: x * torch.nan, lambda x: [x * torch.nan], {}, is_model_file=False)
    assert fields["status"] == "pass"


def test_values_that_are_nan_are_counted_as_unmeasured():
    fields, warnings = outcome(torch.sqrt, lambda x: [x.sqrt()], {"cosine": 0.99})
    assert fields["accuracy"][0].unmeasured == (X < 0).sum() and "does not measure output" in warnings[-1]


def test_an_output_that_is_empty_in_the_first_call_is_measured_in_the_others():
    right, wrong = for_judge([[X[:0]], [X]]), for_judge([[X[:0]], [-X]])
    (row,) = accuracy(["output"], wrong, right, None)
    assert (row.backend["cosine"], row.backend["top1"]) == (-1, 0)


def checked(tmp_path, returned, required=()):
    file = tmp_path / "post.py"
    file.write_text(f"def postprocess(inputs, outputs):\n    return {returned}\n")
    return Postprocess(str(file)).check_reads_outputs([[X]], for_judge([[X, X.argmax(1)]]), required)


@pytest.mark.parametrize("returned", ["inputs[0]", "outputs[0] * 0", "[outputs[0].shape]", "outputs[0][:0]"])
def test_a_postprocess_that_ignores_the_outputs_is_refused(tmp_path, returned):
    with pytest.raises(Refusal, match="does not depend on the model's outputs"):
        checked(tmp_path, returned)


@pytest.mark.parametrize(
    ("returned", "unread"),
    [("outputs", []), ("outputs[0].argmax(1)", [1]), ("outputs[0] > 4", [1]), ("inputs[0][outputs[1]]", [0])],
)
def test_the_outputs_that_a_postprocess_leaves_out_are_known(tmp_path, returned, unread):
    assert checked(tmp_path, returned) == unread


def test_a_postprocess_may_read_a_scalar_output(tmp_path):
    (tmp_path / "post.py").write_text("def postprocess(inputs, outputs):\n    return outputs\n")
    reference = for_judge([[X.mean(), X.argmax(), X.sum() > 0]])
    assert Postprocess(str(tmp_path / "post.py")).check_reads_outputs([[X]], reference, ()) == []


def test_top1_is_refused_on_an_array_that_no_output_changes(tmp_path):
    with pytest.raises(Refusal, match="Return the scores first"):
        checked(tmp_path, "[inputs[0], outputs[0]]", {"top1"})


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("top1=98%", ("top1", 0.98)),
        ("top1=99.9%", ("top1", 0.999)),
        ("sqnr=30dB", ("sqnr", 30)),
        ("SQNR=30 db", ("sqnr", 30)),
    ],
)
def test_a_requirement_may_have_its_unit(text, meaning):
    assert parse_requirement(text) == meaning


@pytest.mark.parametrize(
    "text", ["sqnr=30%", "cosine=99%", "top1=0.9dB", "cosine=0,99", "top1=101%", "sqnr="]
)
def test_another_value_is_refused_by_name(text):
    with pytest.raises(ArgumentTypeError, match=f"Write {text.partition('=')[0]}="):
        parse_requirement(text)


def test_a_requirement_that_is_given_twice_is_refused():
    with pytest.raises(UsageError, match="cosine twice"):
        requirements_by_name([("cosine", 0.99), ("sqnr", 30), ("cosine", 0.5)])
