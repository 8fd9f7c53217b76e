"""A large model's trials run only the calls that need them, and the verdict is that of running them all."""

import pytest

from suite.flows.htp import ERROR_MODEL
from suite.pair import allowances
from suite.pair.evidence import Evidence
from suite.sources.torch_subject import TorchSubject
from tests.judge.builders import Fn, fp16, int8, randn

# The sum with 100 loses 5 bits in fp16, which only a trial explains. The last call is near zero by chance.
CALLS = [[randn(1, 8, seed=seed)] for seed in range(6)] + [[randn(1, 8).sort(descending=True).values]]


def model(x):
    return ((x + 100) - 100)[:, 3:5]


def as_backend(x):
    return fp16(fp16(fp16(x) + 100) - 100)[:, 3:5]


def verdict_and_runs(outputs, precision):
    """Return the verdict on these outputs, and how many calls of the model the trials made."""
    runs = []
    subject = TorchSubject(Fn(lambda x: runs.append(x) or model(x)), CALLS[0])
    subject.calls = CALLS
    evidence = Evidence(subject, subject.reference(keeps_state=True), precision, ERROR_MODEL)
    if precision != "fp16":
        evidence.add_simulation(lambda calls: [[model(int8(x))] for (x,) in calls], quantized=True)
    runs.clear()
    return evidence.judge(outputs), len(runs)


@pytest.mark.parametrize("precision", ["fp16", "8a8w"])
@pytest.mark.parametrize("error", [0.0, 0.05, 3.0])
@pytest.mark.parametrize("inexact_call", [3, 6])
def test_the_verdict_is_that_of_trials_on_every_call(monkeypatch, precision, error, inexact_call):
    outputs = [[model(x)] for (x,) in CALLS]
    outputs[inexact_call] = [as_backend(*CALLS[inexact_call]) + error]
    monkeypatch.setattr(allowances, "_MAX_VALUES_OF_SMALL_MODEL", 0)
    verdict, runs = verdict_and_runs(outputs, precision)
    if (precision, error, inexact_call) == ("fp16", 0.0, 3):
        assert (verdict.status, runs) == ("pass", 3 * 2)
    if error == 3.0:
        assert verdict.status == "mismatch"

    monkeypatch.setattr(allowances.Allowances, "_request_calls", lambda *_: None)
    assert verdict_and_runs(outputs, precision)[0] == verdict
