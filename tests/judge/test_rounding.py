"""A trial rounds each weight once and in pieces, and must still give what rounding at every use would."""

import pytest
import torch
from torch import nn

from suite.judge.float_formats import FLOAT16, FloatFormat
from suite.judge.rounding import Rounding
from suite.records.error_model import ErrorModel

TRIALS = pytest.mark.parametrize("trial", [0, 1, 2])


def rounded_calls(model, calls, trial):
    with torch.no_grad(), Rounding(half=True, errors=ErrorModel(), trial=trial):
        return [model(inputs) for inputs in calls]


@TRIALS
def test_a_value_is_rounded_alike_in_a_tensor_of_any_size_and_layout(trial):
    transposed = torch.randn(300, 500).t()
    rounded = FLOAT16.round(transposed, trial)
    assert rounded.stride() == transposed.stride()
    assert rounded.equal(torch.stack([FLOAT16.round(row, trial) for row in transposed]))
    assert rounded.equal(rounded.half().float())
    assert torch.allclose(rounded, transposed, rtol=2.0**-9, atol=2.0**-13)


def test_opposite_trials_move_values_opposite_ways():
    values = 1 + torch.rand(1000)
    first, second = (FLOAT16.round(values, trial) - values for trial in (1, 2))
    assert torch.corrcoef(torch.stack([first, second]))[0, 1] < -0.5


def test_a_weight_is_rounded_once_for_all_calls(monkeypatch):
    sizes = []
    original = FloatFormat.round

    def counting(self, tensor, trial):
        sizes.append(tensor.numel())
        return original(self, tensor, trial)

    monkeypatch.setattr(FloatFormat, "round", counting)
    model = nn.Sequential(nn.Embedding(1000, 8), nn.Linear(8, 50))
    rounded_calls(model, torch.randint(1000, (4, 3)), trial=1)
    assert sizes.count(8 * 50) == 1
    assert 1000 * 8 not in sizes


@TRIALS
def test_looked_up_rows_are_those_of_the_rounded_table(trial):
    model, ids = nn.Embedding(100, 64), torch.arange(10)
    (rows,) = rounded_calls(model, [ids], trial)
    assert rows.equal(FLOAT16.round(FLOAT16.round(model.weight.detach(), trial)[ids], trial))


@TRIALS
def test_a_weight_that_the_model_writes_is_rounded_again(trial):
    class Growing(nn.Linear):
        def forward(self, x):
            result = super().forward(x)
            self.weight.data[0].mul_(2)
            return result

    first, second = rounded_calls(Growing(4, 2, bias=False), torch.ones(2, 1, 4), trial)
    assert second[0, 0].item() == pytest.approx(2 * first[0, 0].item(), abs=0.01)
    assert second[0, 0] != first[0, 0]
