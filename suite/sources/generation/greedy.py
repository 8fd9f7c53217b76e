"""Has the model's own `generate` continue a prompt greedily. That is the right answer for every graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch


@dataclass(frozen=True, kw_only=True)
class Prompt:
    """One sample, as `generate` takes it."""

    # What the user knows the sample by.
    name: str
    inputs: Mapping[str, torch.Tensor]


@dataclass(frozen=True, kw_only=True)
class Continuation:
    """What the float model writes for a prompt, and the rules by which it chose each token."""

    prompt: Prompt
    # The tokens that the decoder starts from, and those that it adds. An end-of-text token is the last.
    start: Sequence[int]
    tokens: Sequence[int]
    # The logits that each of `tokens` was chosen from.
    logits: torch.Tensor
    # The model's rules for choosing, such as the tokens that it suppresses, and those for stopping.
    logits_processor: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
    stopping_criteria: Callable[[torch.Tensor, None], torch.Tensor]

    @property
    def text(self) -> list[int]:
        return [*self.start, *self.tokens]

    @cached_property
    def free_positions(self) -> list[int]:
        """The positions in `tokens` at which the logits decide. At any other, a rule forces one token."""
        return [
            position
            for position, logits in enumerate(self.logits)
            # A rule bars a token with minus infinity, which another rule may turn into the lowest float.
            if (self.scores(self.tokens[:position], logits) > torch.finfo(logits.dtype).min).sum() != 1
        ]

    def scores(self, written: Sequence[int], logits: torch.Tensor) -> torch.Tensor:
        """Apply the model's rules to the logits of the token that follows those `written` so far."""
        return self.logits_processor(torch.tensor([[*self.start, *written]]), logits[None].clone())[0]

    def choice(self, written: Sequence[int], logits: torch.Tensor) -> int | None:
        """Return the token that follows those `written` so far, or None if the logits are no numbers."""
        # A model may rule a token out with minus infinity.
        return int(self.scores(written, logits).argmax()) if (logits < torch.inf).all() else None

    def is_finished(self, written: Sequence[int]) -> bool:
        return bool(self.stopping_criteria(torch.tensor([[*self.start, *written]]), None))


class _DecodingStarts(BaseException):
    """Leaves `generate` once it has prepared its loop. No `except` of the library catches this."""

    def __init__(self, start: Sequence[int], rules: Mapping[str, Any]) -> None:
        self.start = start
        self.rules = rules


def continuation_of(model: Any, prompt: Prompt, count: int, arguments: Mapping[str, Any]) -> Continuation:
    """Generate up to `count` tokens. `arguments` are any others that the model must be called with."""
    options = {
        **prompt.inputs,
        **arguments,
        "max_new_tokens": count,
        "do_sample": False,
        "num_beams": 1,
        "num_return_sequences": 1,
        "use_cache": True,
        "return_dict_in_generate": True,
        "output_logits": True,
    }
    with torch.no_grad():
        prepared = _prepared_loop(model, options)
        generated = model.generate(**options)
    return Continuation(
        prompt=prompt,
        start=prepared.start,
        tokens=generated.sequences[0, len(prepared.start) :].tolist(),
        logits=torch.cat(generated.logits),
        **prepared.rules,
    )


def _prepared_loop(model: Any, options: Mapping[str, Any]) -> _DecodingStarts:
    """Return what `generate` would give its decoding loop. A model such as Whisper adds tokens and rules."""

    def stop(
        model: Any, input_ids: torch.Tensor, logits_processor: Any, stopping_criteria: Any, **_: Any
    ) -> None:
        rules = {"logits_processor": logits_processor, "stopping_criteria": stopping_criteria}
        raise _DecodingStarts(input_ids[0].tolist(), rules)

    try:
        model.generate(**options, custom_generate=stop)
    except _DecodingStarts as prepared:
        return prepared
    raise NotImplementedError("it does not use transformers' own decoding loop")
