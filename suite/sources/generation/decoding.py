"""The loop that generates with a model's graphs.

The loop is the same whatever runs the graphs: PyTorch, a quantizer's simulation or a backend. It only passes
on what they return, so each of them continues from its own cache.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch

from suite.flows.base import Tensors
from suite.records.generation import DECODE, ENCODER, PREFILL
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
class TeacherForcedRun:
    """What a decoder gives under teacher forcing, which feeds it the float model's tokens."""

    # The logits for each token of the continuation, and the written slots of the cache at the end.
    logits: torch.Tensor
    cache: Tensors
    # The state from which it first chooses another token than the float model.
    divergence: DecoderState | None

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
        """Return the inputs with which prefill reads these tokens. The last is repeated as padding."""
        padding = [tokens[-1]] * (self.plan.slots - len(tokens))
        inputs = [torch.tensor([[*tokens, *padding]]), torch.tensor([len(tokens)])]
        if self.plan.has_encoder:
            inputs += [*self.graphs[ENCODER](self.encoder_inputs(sample)), *self._masks(sample)]
        return inputs

    def prefilled(self, sample: Continuation, inputs: Tensors) -> DecoderState:
        """Call prefill, and return the state that it leaves."""
        logits, *tensors = self.graphs[PREFILL](inputs)
        length, count = length_in(inputs), len(self.plan.cache_names)
        context = [*tensors[count:], *self._masks(sample)]
        return DecoderState(
            length=length, logits=logits[0, length - 1], cache=tensors[:count], context=context
        )

    def stepped(self, state: DecoderState, token: int) -> DecoderState:
        logits, *cache = self.graphs[DECODE](state.decode_inputs(token))
        return replace(state, length=state.length + 1, logits=logits[0, -1], cache=cache)

    def teacher_forced(self, sample: Continuation) -> TeacherForcedRun:
        """Prefill the prompt, and then decode the float model's tokens, whatever it would choose."""
        state = self.prefilled(sample, self.prefill_inputs(sample, sample.start))
        logits, divergence = [], None
        for position, token in enumerate(sample.tokens):
            if position:
                state = self.stepped(state, sample.tokens[position - 1])
            logits.append(state.logits)
            if divergence is None and sample.choice(sample.tokens[:position], state.logits) != token:
                divergence = state
        cache = [tensor[:, :, : state.length] for tensor in state.cache]
        return TeacherForcedRun(logits=torch.stack(logits), cache=cache, divergence=divergence)

    def free_running_tokens(self, sample: Continuation, forced: TeacherForcedRun) -> list[int]:
        """Generate from this decoder's own choices, which are the float model's until they diverge."""
        state = forced.divergence
        if state is None:
            return list(sample.tokens)
        written = list(sample.tokens[: state.length - len(sample.start)])
        while (token := sample.choice(written, state.logits)) is not None:
            written.append(token)
            if sample.is_finished(written):
                break
            state = self.stepped(state, token)
        return written

    def _masks(self, sample: Continuation) -> list[torch.Tensor]:
        return [sample.prompt.inputs[name] for name in self.plan.mask_names]


def length_in(prefill_inputs: Tensors) -> int:
    """Return how many of the tokens in a call of prefill are no padding."""
    return int(prefill_inputs[1])
