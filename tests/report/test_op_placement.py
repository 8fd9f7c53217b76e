"""A real fallback reaches the support matrix under the name of the model's own op."""

import pytest

from tests.report.test_support import cells

CASE = """
import torch
from suite import case

class Net(torch.nn.Module):
    def forward(self, deep, flat):
        return torch.cat([deep, deep], 1), torch.addcmul(deep, deep, deep), flat + flat

@case
def net():
    return Net(), (torch.randn(1, 2, 2, 2, 2, 2), torch.randn(2, 3))
"""


@pytest.mark.parametrize("flow", ["qnn", "ort_qnn"])
def test_renamed_and_decomposed_ops_fall_back_and_the_rest_runs(attempt, tmp_path, flow):
    (tmp_path / "net.py").write_text(CASE)
    assert cells(attempt(tmp_path / "net.py", "net", flow).result) == {
        "aten.cat.default": "falls",
        "aten.addcmul.default": "falls",
        "aten.add.Tensor": "runs",
    }
