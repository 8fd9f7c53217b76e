"""Text models: encoders, a decoder block with a KV cache, and a recurrent tagger."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from suite.core.cases import case
from suite.models._conditioning import redraw

WIDTH = 128
HEADS = 4
VOCABULARY = 1000
HEAD_WIDTH = WIDTH // HEADS
KV_HEADS = 2
# The decoder's cache holds CONTEXT tokens, and each call adds CHUNK of them.
CONTEXT = 16
CHUNK = 4


def _encoder(**options: Any) -> nn.Module:
    layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, batch_first=True, **options)
    return nn.TransformerEncoder(layer, num_layers=2, enable_nested_tensor=False)


class Bert(nn.Module):
    """A two-layer BERT, which returns every token's state and the pooled first token."""

    def __init__(self, length: int) -> None:
        super().__init__()
        self.words, self.segments = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(2, WIDTH)
        self.positions = nn.Parameter(0.3 * torch.randn(length, WIDTH))
        self.norm = nn.LayerNorm(WIDTH)
        self.encoder = _encoder(activation="gelu")
        self.pooler = nn.Linear(WIDTH, WIDTH)

    def forward(self, tokens: Tensor, segments: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        x = self.norm(self.words(tokens) + 0.3 * self.segments(segments) + self.positions)
        x = self.encoder(x, src_key_padding_mask=padding)
        return x, self.pooler(x[:, 0]).tanh()


class DecoderBlock(nn.Module):
    """A Llama-style block: RMSNorm, rotary embeddings, grouped-query attention over a cache, and SwiGLU."""

    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH, eps=1e-5), nn.RMSNorm(WIDTH, eps=1e-5)
        self.query, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(WIDTH, KV_HEADS * HEAD_WIDTH, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, 3 * WIDTH, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * WIDTH, WIDTH, bias=False)
        frequencies = 10000 ** -(torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        angles = torch.outer(torch.arange(CONTEXT), frequencies).repeat(1, 2)
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())
        # Finite, as in models written for quantization: no scale can hold minus infinity.
        self.register_buffer("mask", torch.full((CONTEXT, CONTEXT), -30.0).triu(1))
        # Zeros, because ExecuTorch does not store a mutated buffer's initial value.
        self.register_buffer("keys", torch.zeros(1, KV_HEADS, CONTEXT, HEAD_WIDTH))
        self.register_buffer("values", torch.zeros(1, KV_HEADS, CONTEXT, HEAD_WIDTH))

    def _rotate(self, x: Tensor, positions: Tensor) -> Tensor:
        """Apply the rotary embedding of these positions."""
        first, second = x.chunk(2, dim=-1)
        return x * self.cos[positions] + torch.cat([-second, first], dim=-1) * self.sin[positions]

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        query, key, value = (
            layer(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        self.keys[:, :, positions] = self._rotate(key, positions)
        self.values[:, :, positions] = value
        keys, values = (
            cache.repeat_interleave(HEADS // KV_HEADS, dim=1) for cache in (self.keys, self.values)
        )
        attended = F.scaled_dot_product_attention(
            self._rotate(query, positions), keys, values, attn_mask=self.mask[positions]
        )
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class Tagger(nn.Module):
    """A bidirectional LSTM that scores twelve tags for each token."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, 32)
        self.lstm = nn.LSTM(32, 32, batch_first=True, bidirectional=True)
        self.head = nn.Linear(64, 12)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.lstm(self.words(tokens))[0])


@case(tags=["smoke"])
def transformer_encoder() -> Any:
    return redraw(_encoder(norm_first=True)), (torch.randn(1, 32, WIDTH),)


@case
def bert_tiny() -> Any:
    places = torch.arange(32)[None]
    return redraw(Bert(32)), (torch.randint(VOCABULARY, (1, 32)), (places >= 12).long(), places >= 26)


def _chunk(step: int) -> tuple[Tensor, Tensor]:
    """Draw the decoder's inputs for one call: a few tokens, and their positions."""
    return torch.randn(1, CHUNK, WIDTH), torch.arange(CHUNK) + step * CHUNK


def _later_chunks() -> list[tuple[Tensor, Tensor]]:
    return [_chunk(1), _chunk(2)]


@case(more_inputs=_later_chunks)
def decoder_block() -> Any:
    return redraw(DecoderBlock()), _chunk(0)


@case(timeout=600)
def lstm_tagger() -> Any:
    return redraw(Tagger()), (torch.randint(VOCABULARY, (1, 8)),)
