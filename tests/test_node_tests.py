"""The `onnx` suite."""

import pytest

from suite import node_tests
from suite.sources import SUITES


@pytest.mark.full
def test_each_test_is_a_case_or_has_a_reason():
    cases, reasons = node_tests.survey()
    assert len(cases) >= 900 and all(reasons.values()) and not cases.keys() & reasons.keys()


@pytest.mark.parametrize(
    ("name", "inputs", "constants"),
    [
        ("reshape_reordered_all_dims", 1, 1),
        ("conv_with_strides_padding", 1, 1),
        ("add", 2, 0),
        ("gather_0", 2, 0),
    ],
)
def test_shapes_and_weights_become_initializers(name, inputs, constants):
    test = node_tests.node_test(f"onnx_{name}")
    assert (len(test.inputs), len(test.model.graph.initializer)) == (inputs, constants)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("string_concat", "a string"), ("training_dropout", "random"), ("softmax_example_expanded", "repeats")],
)
def test_what_cannot_run_is_left_out_with_a_reason(name, reason):
    with pytest.raises(node_tests.LeftOut, match=reason):
        node_tests.node_test(f"onnx_{name}")


@pytest.mark.parametrize(
    ("name", "flow", "status"),
    [
        ("relu", "ort_qnn", "pass"),
        ("relu", "qnn", "skip"),
        pytest.param("averagepool_2d_same_upper", "ort_qnn", "crash", marks=pytest.mark.full),
        # The CPU provider is held to the test's outputs too.
        ("averagepool_1d_dilations_same_upper", "ort_cpu", "mismatch"),
        # The standard says that this cast overflows to infinity, so that is its right answer.
        ("cast_DOUBLE_to_FLOAT16", "ort_cpu", "pass"),
    ],
)
def test_a_case_is_held_to_the_tests_own_outputs(attempt, name, flow, status):
    assert attempt(SUITES["onnx"], f"onnx_{name}", flow).result.status == status
