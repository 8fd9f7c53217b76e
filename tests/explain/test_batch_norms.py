"""`explain` looks at a layer as it is lowered, which is with its batch norm folded in."""

import json

import pytest
import torch
from torch import nn

from suite.explain.batch_norms import folded_norms
from suite.graph.taps import taps_of
from suite.sources.torch_subject import TorchSubject

X = torch.randn(1, 8, 12, 12, generator=torch.Generator().manual_seed(0))


class Normed(nn.Module):
    def __init__(self, combine):
        super().__init__()
        self.conv, self.norm, self.combine = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8), combine

    def forward(self, x):
        convolved = self.conv(x)
        return self.combine(convolved, self.norm(convolved))


@pytest.mark.parametrize(
    ("combine", "layers"),
    [
        (lambda _, normed: normed.relu(), ["conv2d"]),
        (lambda convolved, normed: convolved + normed, []),
        (lambda convolved, normed: (convolved, normed), []),
    ],
)
def test_a_norm_is_folded_only_if_nothing_else_needs_the_layers_result(combine, layers):
    subject = TorchSubject(Normed(combine).eval(), [X])
    subject.export()
    assert list(folded_norms(taps_of(subject))) == layers


def explained(lowercheck, folder, model, flow, *, as_onnx=False):
    """Explain a model, and return its layers by their names."""
    if as_onnx:
        torch.onnx.export(model.eval(), (X,), file := folder / "net.onnx", optimize=False, verbose=False)
    else:
        torch.export.save(torch.export.export(model.eval(), (X,)), file := folder / "net.pt2")
    done = lowercheck("explain", file, "--flow", flow, "--require", "sqnr=60", "--out", "why")
    assert done.returncode == 0, done.stderr
    return {layer["name"]: layer for layer in json.loads((folder / "why/layers.json").read_text())}


def three_blocks():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Sequential(nn.Conv2d(8, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU()) for _ in range(3))
    )


@pytest.mark.parametrize("flow", ["ort_qnn_8a8w", pytest.param("qnn_8a8w", marks=pytest.mark.full)])
@torch.no_grad()
def test_weights_that_a_norm_evens_out_are_not_blamed(lowercheck, tmp_path, flow):
    model = three_blocks()
    conv, norm, _ = model[1]
    conv.weight[0] *= 200
    norm.running_var[0] *= 200**2
    layers = explained(lowercheck, tmp_path, model, flow)
    assert {layer["cause"] for layer in layers.values() if layer["blame"]} == {"rounding"}
    assert min(layer["effect_db"] for layer in layers.values() if layer["effect_db"]) > 25


@pytest.mark.full
@pytest.mark.parametrize(
    ("flow", "as_onnx", "cause"),
    [
        ("ort_qnn_16a8w", False, "weights"),
        ("ort_qnn_16a8w", True, "weights"),
        # This flow gives each channel of a convolution its own scale, so that advice would not help.
        ("qnn_16a8w", False, "rounding"),
    ],
)
@torch.no_grad()
def test_weights_that_a_norm_makes_uneven_are_blamed_if_they_share_a_scale(
    lowercheck, tmp_path, flow, as_onnx, cause
):
    model = three_blocks()
    model[1][1].weight[0] = 100
    model[2][0].weight[:, 0] = 0
    layers = explained(lowercheck, tmp_path, model, flow, as_onnx=as_onnx)
    (planted,) = (layer for layer in layers.values() if layer["module"] == "1.0" and layer["blame"])
    assert planted["cause"] == cause
    assert cause == "rounding" or planted["blame"] == 1


@pytest.mark.full
@torch.no_grad()
def test_a_relu_that_htp_computes_better_by_fusing_it_is_no_fault(lowercheck, tmp_path):
    model = three_blocks()
    # Most of this block's range is then negative, which the simulation wastes its steps on.
    model[0][1].bias[0] = -12
    relu = explained(lowercheck, tmp_path, model, "qnn_8a8w")["relu"]
    assert relu["own_backend_db"] < relu["own_simulation_db"] - 10
    assert relu["cause"] != "backend"
