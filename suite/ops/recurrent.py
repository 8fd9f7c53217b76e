"""Recurrent layers. Sequences are short, since export unrolls them."""

from typing import Any

import torch
from torch import nn

from suite import case
from suite.ops._kit import Built, Op

VARIANTS = {"plain": {}, "bidirectional": {"bidirectional": True, "batch_first": True}}


@case(grid={"kind": [nn.LSTM, nn.GRU], "options": VARIANTS})
@case(grid={"kind": [nn.LSTM], "options": {"two_layers": {"num_layers": 2}, "projected": {"proj_size": 4}}})
@case(grid={"kind": [nn.RNN], "options": {"relu": {"nonlinearity": "relu"}}})
def recurrent(kind: Op, options: dict[str, Any]) -> Built:
    return kind(6, 8, **options), (2 * torch.randn(3, 2, 6),)


@case
def lstm_initial_state() -> Built:
    return nn.LSTM(6, 8), (torch.randn(3, 2, 6), (torch.randn(1, 2, 8), torch.randn(1, 2, 8)))


@case
def lstm_cell() -> Built:
    return nn.LSTMCell(6, 8), (torch.randn(2, 6), (torch.randn(2, 8), torch.randn(2, 8)))


@case
def gru_cell() -> Built:
    return nn.GRUCell(6, 8), (torch.randn(2, 6), torch.randn(2, 8))
