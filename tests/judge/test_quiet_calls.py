"""A call whose few values are near zero by chance, and one that is quiet because its inputs are."""

from collections.abc import Callable, Sequence

import pytest
import torch
from torch import Tensor

from suite.flows.htp import ERROR_MODEL
from suite.judge import Verdict
from suite.pair.evidence import Evidence
from suite.sources.torch_subject import TorchSubject
from tests.judge.builders import Fn, randn

WEIGHT = randn(64, 2, seed=9) / 2
DECIDED = [randn(1, 64, seed=seed) for seed in range(4)]
# As large as the others, but both of its logits are 0.002.
UNDECIDED = DECIDED[0] - (DECIDED[0] @ WEIGHT - 0.002) @ torch.linalg.pinv(WEIGHT)


def logits(x: Tensor) -> Tensor:
    return x @ WEIGHT


def verdict_on(model: Callable[[Tensor], Tensor], inputs: Sequence[Tensor], last_answer: Tensor) -> Verdict:
    """Judge answers that are right in every call but the last."""
    subject = TorchSubject(Fn(model), inputs[:1])
    subject.calls = [[x] for x in inputs]
    evidence = Evidence(subject, subject.reference(keeps_state=True), "fp16", ERROR_MODEL)
    return evidence.judge([*([model(x)] for x in inputs[:-1]), [last_answer]])


def test_an_undecided_call_is_judged_at_the_scale_of_the_others_and_says_so():
    answer = logits(UNDECIDED) + 0.008
    assert verdict_on(logits, [UNDECIDED], answer).status == "mismatch"
    verdict = verdict_on(logits, [*DECIDED, UNDECIDED], answer)
    assert verdict.status == "pass" and verdict.warnings[0].startswith(
        "call 5, output: its values are near zero"
    )


@pytest.mark.parametrize("error", [0.1, torch.nan])
def test_an_undecided_call_that_is_wrong_is_a_mismatch(error):
    verdict = verdict_on(logits, [*DECIDED, UNDECIDED], logits(UNDECIDED) + error)
    assert verdict.status == "mismatch" and verdict.message.startswith("call 5, ")


@pytest.mark.parametrize("gain", [0.0, 0.8])
@pytest.mark.parametrize("size", [0.03, 0.001])
def test_a_call_with_small_inputs_keeps_its_own_scale(size, gain):
    quiet = DECIDED[0] * size
    assert verdict_on(logits, [*DECIDED, quiet], logits(quiet)).status == "pass"
    assert verdict_on(logits, [*DECIDED, quiet], gain * logits(quiet)).status == "mismatch"


def test_small_inputs_keep_their_own_scale_even_where_the_noise_does_not_shrink():
    def through_an_offset(x: Tensor) -> Tensor:
        return logits((x + 1) - 1)

    quiet = DECIDED[0] * 0.002
    assert verdict_on(through_an_offset, [*DECIDED, quiet], torch.zeros(1, 2)).status != "pass"


def test_a_quiet_row_that_an_index_picks_keeps_its_own_scale():
    table = torch.cat([*DECIDED, DECIDED[0] * 0.001])
    indices = [torch.tensor([row]) for row in range(5)]
    assert verdict_on(lambda index: logits(table[index]), indices, torch.zeros(1, 2)).status == "mismatch"
