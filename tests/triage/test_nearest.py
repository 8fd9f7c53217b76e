"""The variations of a failing model, and the match of a trigger against a real model. Neither needs a run."""

import pytest
import torch

from suite.graph import tensors
from suite.graph.nodes import Step
from suite.graph.variations import Variation, VariationKind
from suite.records.inspection import QnnOp
from suite.triage.nearest import other_values


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("eps", 0.5, [1e-5]),
        ("eps", 1e-5, []),
        ("alpha", -2.5, [2.5, 1.0]),
        ("dim", 1, [-1, 0]),
        ("training", True, [False]),
        ("pad", [-1, 2], [[1, 2], [2, 2]]),
        ("padding", [4, 4], [[3, 3], [5, 5]]),
        ("mode", "reflect", []),
    ],
)
def test_the_values_to_try(name, value, expected):
    assert other_values(name, value) == expected


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [("f", ["${x}", "eps=0.5"], "f(${x}, eps=1e-05, dim=1)"), ("${x}.f", ["0.5"], "${x}.f(1e-05, dim=1)")],
)
def test_an_argument_is_found_by_its_name_in_any_spelling(function, arguments, expected):
    step = Step(
        op="f",
        results=[],
        function=function,
        arguments=arguments,
        parameters=["self", "eps"],
        keywords={"dim": "1"},
    )
    assert (step.named_arguments["eps"], step.named_arguments["dim"]) == ("0.5", "1")
    assert step.with_argument("eps", "1e-05").code() == expected


@pytest.mark.parametrize(
    ("variation", "shape"),
    [
        (Variation(VariationKind.LOWER_RANK), (1, 3)),
        (Variation(VariationKind.HIGHER_RANK), (1, 2, 1, 3)),
        (Variation(VariationKind.LONGER_AXIS, position=1), (2, 2, 3)),
    ],
)
def test_a_variation_changes_like_inputs_and_no_weight(variation, shape):
    given = {"x": torch.ones(2, 1, 3), "y": torch.ones(2, 1, 3), "weight": torch.ones(2, 1, 3)}
    varied = tensors.varied(given, ["x", "y"], variation)
    assert [tuple(tensor.shape) for tensor in varied.values()] == [shape, shape, (2, 1, 3)]


def test_scales_are_shown_and_do_not_tell_two_graphs_apart():
    plain = QnnOp(type="Relu", inputs=["uq8[2]"], outputs=["uq8[2]"])
    scaled = QnnOp(type="Relu", inputs=["uq8[2]"], outputs=["uq8[2]"], input_scales=["scale 1, zero point 3"])
    assert str(scaled) == "Relu(uq8[2] <scale 1, zero point 3>) -> uq8[2]" and scaled == plain
