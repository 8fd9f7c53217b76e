"""`explain` finds a cause that lies inside a composite op."""

import json

import pytest
import torch
from torch.nn import functional

from suite.explain.diagnosis import Diagnosis
from suite.graph.taps import taps_of
from suite.sources.torch_subject import TorchSubject
from tests.conftest import ROOT

ATTENTION = "scaled_dot_product_attention"
PADDING = (torch.arange(8) < 5).expand(1, 1, 8, 8)


class Attends(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.options = options

    def forward(self, x):
        return functional.scaled_dot_product_attention(x, x, x, **self.options)


def diagnosed(options, bits, size=1.0, float_nodes=()):
    """Return the cause that is given for an attention whose own error is 10 dB."""
    inputs = [size * torch.randn(1, 2, 8, 16, generator=torch.Generator().manual_seed(0))]
    subject = TorchSubject(Attends(**options), inputs)
    subject.export()
    taps = taps_of(subject)
    exact, _ = taps.evaluate(inputs, {})
    diagnosis = Diagnosis(taps, exact, {}, bits, [ATTENTION], float_nodes)
    culprit = diagnosis.of(taps.steps[-1], 10.0, on_backend=bits is None)
    assert culprit.nodes == [ATTENTION]
    return culprit.cause, culprit.is_inside


@pytest.mark.parametrize(
    "options", [{"attn_mask": PADDING}, {"attn_mask": ~PADDING * -1e9}, {"is_causal": True}]
)
def test_a_masks_fill_is_found_among_the_scores(options):
    assert diagnosed(options, 16) == ("mask", True)


def test_no_mask_is_blamed_where_it_costs_nothing():
    assert diagnosed({"attn_mask": torch.ones_like(PADDING)}, 16) == ("rounding", False)
    assert diagnosed({"attn_mask": PADDING}, 16, float_nodes=[ATTENTION]) == ("rounding", False)
    assert diagnosed({"attn_mask": PADDING}, None) == ("backend", False)


def test_scores_that_pass_the_range_of_fp16_are_an_overflow():
    assert diagnosed({"attn_mask": PADDING}, None, size=300.0) == ("overflow", True)


@pytest.mark.full
def test_explain_names_an_attentions_mask(lowercheck, tmp_path):
    pair = [ROOT / "tests/fixtures/mixable.py", "--filter", "masked_attention", "--flow", "qnn_16a8w"]
    done = lowercheck("explain", *pair, "--out", "why")
    (first,) = (
        layer for layer in json.loads((tmp_path / "why/layers.json").read_text()) if layer["blame"] == 1
    )
    assert (first["name"], first["cause"], first["placement"]) == (ATTENTION, "mask", "htp"), done.stdout
    assert "inside it, a mask's fill of -inf" in " ".join(done.stdout.split())
