"""The graphs that a generating model is split into. Each takes and returns flat tensors of fixed sizes.

    encoder   the processor's outputs                          ->  hidden states
    prefill   tokens, length, [hidden states, their mask]      ->  logits, cache, [cross cache]
    decode    token, position, cache, [cross cache, that mask] ->  logits, cache

The parts in brackets are an encoder-decoder's. Each graph calls the model's own `forward`.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from transformers import masking_utils
from transformers.cache_utils import Cache, DummyLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from suite.flows.base import Tensors
from suite.records.generation import DECODE, ENCODER, PREFILL
from suite.sources.flat import Flat, NamedTensor
from suite.sources.generation.cache import CrossAttentionLayer, SelfAttentionLayer, slot_mask

ATTENTION_MASK = "attention_mask"
# The implementations of attention that take a mask as a tensor, which is all that the CPU has.
_ATTENTIONS = ("sdpa", "eager")


@dataclass(frozen=True, kw_only=True)
class GraphPlan:
    """What the graphs of one model have in common."""

    # How many tokens the cache holds. Prefill takes as many.
    slots: int
    # For each layer: whether it has a cache of its own, and does not read another layer's.
    cached_layers: Sequence[bool]
    takes_positions: bool
    takes_mask: bool
    # What a mask adds to the scores that it hides. None leaves that to the model.
    mask_fill: float | None = None
    # For an encoder-decoder: the names of the encoder's inputs, its other arguments, and its output's shape.
    encoder_inputs: Sequence[str] = ()
    encoder_arguments: Mapping[str, Any] | None = None
    hidden_shape: Sequence[int] = ()

    @property
    def has_encoder(self) -> bool:
        return bool(self.encoder_inputs)

    @property
    def mask_names(self) -> list[str]:
        """Name the mask of the encoder's padding, if there is one. The decoder takes it too."""
        return [ATTENTION_MASK] if ATTENTION_MASK in self.encoder_inputs else []

    @property
    def cache_names(self) -> list[str]:
        layers = [layer for layer, is_cached in enumerate(self.cached_layers) if is_cached]
        return [f"{kind}[{layer}]" for layer in layers for kind in ("key", "value")]

    @property
    def cross_names(self) -> list[str]:
        return [f"cross_{name}" for name in self.cache_names] if self.has_encoder else []


class GenerationGraph(Flat):
    """One graph. The model is its attribute `model`, so that modules keep the names that the user knows."""

    def __init__(self, model: torch.nn.Module, plan: GraphPlan) -> None:
        super().__init__(model, (), {})
        self.plan = plan

    @property
    def input_names(self) -> Sequence[str]:
        raise NotImplementedError

    def _logits(self, tokens: torch.Tensor, positions: torch.Tensor, cache: Cache, **context: Any) -> Any:
        """Call the model as `generate` does, with these tokens at these positions."""
        if self.plan.has_encoder:
            arguments = {"decoder_input_ids": tokens, **context}
        else:
            arguments = {"input_ids": tokens}
            if self.plan.takes_positions:
                arguments["position_ids"] = positions[None]
            if self.plan.takes_mask:
                # Some models take the cache's length from the mask's.
                arguments[ATTENTION_MASK] = torch.ones(1, self.plan.slots, dtype=torch.int64)
        with _transformers_masks_patched(self.plan):
            return self.model(**arguments, cache=cache, use_cache=True, return_dict=True).logits

    def _cache_of(self, layers: Sequence[Any]) -> Cache:
        """Return a cache with these layers, and a placeholder for each layer that has no cache of its own."""
        remaining = iter(layers)
        return Cache(
            [next(remaining) if is_cached else DummyLayer() for is_cached in self.plan.cached_layers]
        )


class EncoderGraph(GenerationGraph):
    """Encodes a sample."""

    @property
    def input_names(self) -> Sequence[str]:
        return self.plan.encoder_inputs

    def call(self, inputs: Tensors) -> list[NamedTensor]:
        arguments = {
            **dict(zip(self.input_names, inputs, strict=True)),
            **(self.plan.encoder_arguments or {}),
        }
        with _transformers_masks_patched(self.plan):
            return [("hidden_states", self.model.get_encoder()(**arguments)[0].contiguous())]


class PrefillGraph(GenerationGraph):
    """Reads a prompt of `length` tokens into an empty cache. Padding follows it, and so cannot affect it."""

    @property
    def input_names(self) -> Sequence[str]:
        context = ["hidden_states", *self.plan.mask_names] if self.plan.has_encoder else []
        return ["tokens", "length", *context]

    def call(self, inputs: Tensors) -> list[NamedTensor]:
        plan = self.plan
        tokens, length, *encoded = inputs
        positions = torch.arange(plan.slots)
        keeps_old_value = slot_mask(positions >= length)
        layers: list[Any] = [SelfAttentionLayer(keeps_old_value) for _ in range(sum(plan.cached_layers))]
        cache, context = self._cache_of(layers), {}
        if plan.has_encoder:
            hidden_states, *masks = encoded
            cross_layers = [CrossAttentionLayer(plan.hidden_shape[1], None, None) for _ in layers]
            cache = EncoderDecoderCache(cache, self._cache_of(cross_layers))
            context = _encoder_context(hidden_states, masks)
            layers += cross_layers
        logits = self._logits(tokens, positions, cache, **context)
        return _named(logits, [*plan.cache_names, *plan.cross_names], layers)


class DecodeGraph(GenerationGraph):
    """Writes one token into the cache, and gives the logits of the next."""

    @property
    def input_names(self) -> Sequence[str]:
        return ["token", "position", *self.plan.cache_names, *self.plan.cross_names, *self.plan.mask_names]

    def call(self, inputs: Tensors) -> list[NamedTensor]:
        plan = self.plan
        token, position, *tensors = inputs
        count = len(plan.cache_names)
        keeps_old_value = slot_mask(torch.arange(plan.slots) != position)
        layers = [SelfAttentionLayer(keeps_old_value, position, *pair) for pair in _in_pairs(tensors[:count])]
        cache, context = self._cache_of(layers), {}
        if plan.has_encoder:
            cross_layers = [
                CrossAttentionLayer(plan.hidden_shape[1], *pair)
                for pair in _in_pairs(tensors[count : 2 * count])
            ]
            cache = EncoderDecoderCache(cache, self._cache_of(cross_layers))
            # With its cross cache filled, a decoder reads only the shape of the hidden states.
            context = _encoder_context(torch.zeros(tuple(plan.hidden_shape)), tensors[2 * count :])
        return _named(self._logits(token, position, cache, **context), plan.cache_names, layers)


def graphs_of(model: torch.nn.Module, plan: GraphPlan) -> dict[str, GenerationGraph]:
    """Return a model's graphs by name, in the order in which they run."""
    graphs: dict[str, GenerationGraph] = {ENCODER: EncoderGraph(model, plan)} if plan.has_encoder else {}
    return graphs | {PREFILL: PrefillGraph(model, plan), DECODE: DecodeGraph(model, plan)}


def _encoder_context(hidden_states: torch.Tensor, masks: Tensors) -> dict[str, Any]:
    """Return the arguments by which a decoder sees what the encoder made."""
    mask_arguments = {ATTENTION_MASK: masks[0]} if masks else {}
    return {"encoder_outputs": BaseModelOutput(last_hidden_state=hidden_states), **mask_arguments}


def _in_pairs(tensors: Tensors) -> list[tuple[torch.Tensor, torch.Tensor]]:
    return list(zip(tensors[::2], tensors[1::2], strict=True))


def _named(logits: torch.Tensor, names: Sequence[str], layers: Sequence[Any]) -> list[NamedTensor]:
    """Name a graph's outputs. They are made row-major, which is how the next graph takes them."""
    tensors = [tensor.contiguous() for layer in layers for tensor in (layer.keys, layer.values)]
    return [("logits", logits), *zip(names, tensors, strict=True)]


@contextmanager
def _transformers_masks_patched(plan: GraphPlan) -> Iterator[None]:
    """Patch transformers for the whole process, so that its masks use the plan's fill in the block."""

    def filled_mask(**arguments: Any) -> torch.Tensor | None:
        arguments["allow_is_causal_skip"] = False
        if not plan.has_encoder:
            # The only padding mask of such a model is the one of all ones.
            arguments[ATTENTION_MASK] = None
        if arguments.get("allow_is_bidirectional_skip") and _hides_nothing(arguments):
            return None
        is_visible = masking_utils.sdpa_mask(**arguments)
        return None if is_visible is None else torch.where(is_visible, 0.0, plan.mask_fill)

    attentions = () if plan.mask_fill is None else _ATTENTIONS
    # An entry that is set on this object hides the library's own, until it is deleted.
    masking_utils.ALL_MASK_ATTENTION_FUNCTIONS.update(dict.fromkeys(attentions, filled_mask))
    try:
        yield
    finally:
        for attention in attentions:
            del masking_utils.ALL_MASK_ATTENTION_FUNCTIONS[attention]


def _hides_nothing(arguments: Mapping[str, Any]) -> bool:
    """Say whether a bidirectional mask has neither padding nor a window to hide."""
    return arguments.get(ATTENTION_MASK) is None and arguments.get("local_size") is None
