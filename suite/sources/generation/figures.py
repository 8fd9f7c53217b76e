"""Puts what a backend generated into the figures and the texts of a result."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch

from suite.judge.bounds import decibels, rms
from suite.records.answers import Tally, commonest_share
from suite.records.texts import GeneratedText, TokenDifference
from suite.sources.generation.greedy import Continuation

ALL_TOKENS_FORCED = "the model's own settings force every token that it generates"
_NO_TOKEN = "NaN or infinity"
_PERPLEXITY_DIGITS = 4


def tally(samples: Sequence[Continuation], logits: Sequence[torch.Tensor]) -> Tally:
    """Count the float model's tokens that these logits choose too. Each sample has a row for each token.

    A token that the model's rules force is left out, because any logits would choose it.
    """
    agreements = [
        sample.choice(sample.tokens[:position], rows[position]) == sample.tokens[position]
        for sample, rows in zip(samples, logits, strict=True)
        for position in sample.free_positions
    ]
    if not agreements:
        return Tally(warnings=[f"{ALL_TOKENS_FORCED}, so there is no agreement"])
    return Tally(agreeing=sum(agreements), compared=len(agreements))


def constant_agreement(samples: Sequence[Continuation]) -> float:
    """Return the agreement of a model that always chooses the float model's commonest token."""
    return commonest_share(
        [sample.tokens[position] for sample in samples for position in sample.free_positions]
    )


def sqnr_db(logits: torch.Tensor, right: torch.Tensor) -> float:
    """Return the SQNR of some logits, wherever the right ones are finite. A NaN counts as a huge error."""
    is_number = right.isfinite()
    error = (logits.double() - right)[is_number].nan_to_num(torch.finfo(torch.float32).max)
    return decibels(rms(right[is_number].double().numpy()), rms(error.numpy()))


def perplexities(samples: Sequence[Continuation], logits: Sequence[torch.Tensor]) -> dict[str, float]:
    """Return the perplexity of the float model's tokens under these logits, and under its own.

    Forced tokens do not count, and a figure that is no number is left out.
    """
    figures = {
        "perplexity": _perplexity(samples, logits),
        "float_perplexity": _perplexity(samples, [sample.logits for sample in samples]),
    }
    return {name: round(value, _PERPLEXITY_DIGITS) for name, value in figures.items() if math.isfinite(value)}


def _perplexity(samples: Sequence[Continuation], logits: Sequence[torch.Tensor]) -> float:
    surprises = [
        -sample.scores(sample.tokens[:position], rows[position])
        .double()
        .log_softmax(-1)[sample.tokens[position]]
        for sample, rows in zip(samples, logits, strict=True)
        for position in sample.free_positions
    ]
    return float(torch.stack(surprises).mean().exp()) if surprises else math.nan


def text_of(tokenizer: Any, sample: Continuation, backend_tokens: Sequence[int]) -> GeneratedText:
    """Return both continuations of a sample. The backend's ends early where its logits are no numbers."""
    differences = (
        TokenDifference(
            position=position,
            float=tokenizer.decode([right]),
            backend=_NO_TOKEN if token is None else tokenizer.decode([token]),
        )
        for position, (right, token) in enumerate(zip_longest(sample.tokens, backend_tokens))
        if token != right and right is not None
    )
    return GeneratedText(
        prompt=sample.prompt.name,
        float=tokenizer.decode(sample.tokens, skip_special_tokens=True),
        backend=tokenizer.decode(backend_tokens, skip_special_tokens=True),
        first_difference=next(differences, None),
    )
