"""The judge catches each way of spoiling the outputs that a real backend got right."""

import re

import pytest

# Every flow and every scale is in one quick test. The other combinations are in the full tests.
QUICK_SCALES = {"qnn": "unit", "qnn_8a8w": "large", "ort_qnn": "small", "ort_qnn_8a8w": "small"}
FLOWS_AND_SCALES = [
    pytest.param(flow, scale, marks=[] if scale == quick_scale else [pytest.mark.full])
    for flow, quick_scale in QUICK_SCALES.items()
    for scale in ("small", "unit", "large")
]


@pytest.mark.parametrize(("flow", "scale"), FLOWS_AND_SCALES)
def test_each_corruption_of_the_backends_right_outputs_is_a_mismatch(attempt, flow, scale):
    record = attempt("corrupting.py", f"two_heads_{scale}", flow)
    assert record.result.status == "pass", record.result.message
    verdicts = dict(re.findall(r"verdict (\w+) (\w+)", record.log.decode()))
    assert len(verdicts) == 10
    assert verdicts == dict.fromkeys(verdicts, "mismatch")
