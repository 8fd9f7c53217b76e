"""A model, and the judge's verdict on an answer that the test gives."""

import torch

from suite.flows.htp import ERROR_MODEL
from suite.pair.evidence import Evidence
from suite.sources.torch_subject import TorchSubject


class Fn(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def evidence_for(function, inputs, precision="fp16", **more):
    subject = TorchSubject(Fn(function), inputs)
    return Evidence(subject, subject.reference(keeps_state=True), precision, ERROR_MODEL, **more)


def status(function, inputs, *answer, precision="fp16"):
    return evidence_for(function, inputs, precision).judge([answer]).status


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def fp16(tensor):
    return tensor.half().float()


def int8(tensor):
    step = (tensor.max() - tensor.min()) / 255
    return (tensor / step).round() * step
