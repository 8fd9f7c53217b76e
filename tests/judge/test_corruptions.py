import re

import pytest


@pytest.mark.parametrize("flow", ["qnn", "qnn_8a8w", "ort_qnn", "ort_qnn_8a8w"])
@pytest.mark.parametrize("scale", ["small", "unit", "large"])
def test_each_corruption_of_the_backends_right_outputs_is_a_mismatch(attempt, flow, scale):
    record = attempt("corrupting.py", f"two_heads_{scale}", flow)
    assert record.result.status == "pass", record.result.message
    verdicts = dict(re.findall(r"verdict (\w+) (\w+)", record.log.decode()))
    assert len(verdicts) == 10
    assert verdicts == dict.fromkeys(verdicts, "mismatch")
