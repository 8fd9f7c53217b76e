"""The loop that generates with a model's graphs, and the figures that compare it with the float model.

The loop is the same whatever runs the graphs: PyTorch, a quantizer's simulation or a backend. It only passes
on what they return, so each of them continues from its own cache.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import torch

from suite.flows.base import Tensors
from suite.records.generation import DECODE, ENCODER, PREFILL
from suite.sources.generation.cache import first_slots
from suite.sources.generation.graphs import GraphPlan
from suite.sources.generation.greedy import Continuation

# Each function makes one call of the graph of that name.
GraphFunctions = Mapping[str, Callable[[Tensors], Tensors]]


@dataclass(frozen=True, kw_only=True)
class DecoderState:
    """A decoder that has read some tokens."""

    # How many tokens it has read, and its logits for the next.
    length: int
    logits: torch.Tensor
    cache: Tensors
    # The inputs of decode that no step changes: the cross cache, and the encoder's mask.
    context: Tensors

    def decode_inputs(self, token: int) -> list[torch.Tensor]:
        return [torch.tensor([[token]]), torch.tensor([self.length]), *self.cache, *self.context]


@dataclass(frozen=True, kw_only=True)
class Reading:
    """What a decoder gives while it reads the float model's text."""

    # The logits for each token of the continuation, and the written slots of the cache at the end.
    logits: torch.Tensor
    cache: Tensors
    # The decoder's own choice for each token. None where its logits hold no number to choose by.
    choices: Sequence[int | None]
    # The state from which it first chooses another token than the float model.
    parting: DecoderState | None

    @property
    def outputs(self) -> list[torch.Tensor]:
        return [self.logits, *self.cache]


@dataclass(frozen=True)
class DecodingLoop:
    """Calls the graphs of one model in turn."""

    graphs: GraphFunctions
    plan: GraphPlan

    def encoder_inputs(self, sample: Continuation) -> list[torch.Tensor]:
        return [sample.prompt.inputs[name] for name in self.plan.encoder_inputs]

    def prefill_inputs(self, sample: Continuation, tokens: Sequence[int]) -> list[torch.Tensor]:
        """Return prefill's inputs. The tokens are repeated as padding, which keeps its values like text's."""
        padded = torch.tensor([list(islice(cycle(tokens), self.plan.slots))])
        if not self.plan.has_encoder:
            return [padded]
        return [padded, *self.graphs[ENCODER](self.encoder_inputs(sample)), *self._masks(sample)]

    def prefilled(self, sample: Continuation, outputs: Tensors, length: int) -> DecoderState:
        """Return the state after the first `length` tokens of a call of prefill that had these outputs."""
        logits, *tensors = outputs
        count = len(self.plan.cache_names)
        return DecoderState(
            length=length,
            logits=logits[0, length - 1],
            cache=[first_slots(tensor, length) for tensor in tensors[:count]],
            context=[*tensors[count:], *self._masks(sample)],
        )

    def stepped(self, state: DecoderState, token: int) -> DecoderState:
        logits, *cache = self.graphs[DECODE](state.decode_inputs(token))
        return replace(state, length=state.length + 1, logits=logits[0, -1], cache=cache)

    def read(self, sample: Continuation) -> Reading:
        """Prefill the prompt, and then decode the float model's tokens, whatever this decoder would choose."""
        outputs = self.graphs[PREFILL](self.prefill_inputs(sample, sample.start))
        state = self.prefilled(sample, outputs, len(sample.start))
        logits, choices, parting = [], [], None
        for position, token in enumerate(sample.tokens):
            if position:
                state = self.stepped(state, sample.tokens[position - 1])
            logits.append(state.logits)
            choices.append(_choice(sample, sample.tokens[:position], state.logits))
            if parting is None and choices[-1] != token:
                parting = state
        cache = [tensor[:, :, : state.length] for tensor in state.cache]
        return Reading(logits=torch.stack(logits), cache=cache, choices=choices, parting=parting)

    def own_tokens(self, sample: Continuation, reading: Reading) -> list[int]:
        """Return what this decoder writes by itself. Up to where it parts, that is the float model's text."""
        state = reading.parting
        if state is None:
            return list(sample.tokens)
        written = list(sample.tokens[: state.length - len(sample.start)])
        while (token := _choice(sample, written, state.logits)) is not None:
            written.append(token)
            if sample.is_finished(written):
                break
            state = self.stepped(state, token)
        return written

    def _masks(self, sample: Continuation) -> list[torch.Tensor]:
        return [sample.prompt.inputs[name] for name in self.plan.mask_names]


def perplexity(samples: Sequence[Continuation], logits: Sequence[torch.Tensor]) -> float | None:
    """Return the perplexity of the float model's tokens under these logits, or None if it is no number."""
    surprises = [
        -sample.scores(sample.tokens[:position], rows[position]).double().log_softmax(-1)[token]
        for sample, rows in zip(samples, logits, strict=True)
        for position, token in enumerate(sample.tokens)
    ]
    figure = float(torch.stack(surprises).mean().exp())
    return figure if math.isfinite(figure) else None


def _choice(sample: Continuation, written: Sequence[int], logits: torch.Tensor) -> int | None:
    # A model may rule a token out with minus infinity.
    has_numbers = bool((logits < math.inf).all())
    return int(sample.scores(written, logits).argmax()) if has_numbers else None
