"""The layers of sequence models: state that is kept between calls, recurrent layers and spectra.

Each function returns the source of one expression on `draft.x`.
"""

from suite.fuzz.draft import LayerDraft, require
from suite.fuzz.layers.kind import NOT_SCALAR, layer

_GATE_COUNTS = {"lstm": 4, "gru": 3, "rnn_tanh": 1}


@layer(weight=1.2, ranks=NOT_SCALAR)
def state(draft: LayerDraft) -> str:
    """Write a running sum, or a cache to which each call writes its part."""
    x = draft.x
    dim = draft.dim() % x.rank
    if draft.chance():
        total = draft.buffer(f"torch.randn({list(x.shape)})", "state")
        return f"{total}.add_({x}) * 2"
    cache_shape = list(x.shape)
    cache_shape[dim] += 3
    cache = draft.buffer(f"torch.randn({cache_shape})", "cache")
    positions = draft.input(f"torch.arange({x.shape[dim]}) + 1")
    return f"{cache}.index_copy_({dim}, {positions}, {x}) * 2"


@layer(weight=0.6, ranks=(2, 3))
def recurrent(draft: LayerDraft) -> str:
    """Write one step of a recurrent cell for an input of rank 2, and a short sequence for one of rank 3."""
    x = draft.x
    kind = draft.pick(*_GATE_COUNTS)
    hidden = draft.pick(3, 4, 8)
    rows = hidden * _GATE_COUNTS[kind]
    weights = [
        draft.weight(rows, x.shape[-1]),
        draft.weight(rows, hidden),
        draft.bias(rows),
        draft.bias(rows),
    ]
    is_one_step = x.rank == 2
    initial = draft.like([x.shape[0], hidden] if is_one_step else [1, x.shape[0], hidden])
    if kind == "lstm":
        initial = f"({initial}, {initial})"
    if is_one_step:
        return f"torch.{kind}_cell({x}, {initial}, {', '.join(weights)})"
    # Export unrolls the sequence, so a long one would fill the graph.
    require(x.shape[1] <= 3)
    # The last arguments are has_biases, num_layers, dropout, train, bidirectional and batch_first.
    return f"torch.{kind}({x}, {initial}, [{', '.join(weights)}], True, 1, 0.0, False, False, True)[0]"


@layer(weight=0.3, ranks=(1, 2))
def stft(draft: LayerDraft) -> str:
    window = draft.buffer("torch.hann_window(4)", "window")
    options = f"hop_length=2, window={window}, center={draft.chance()}"
    return f"torch.view_as_real(torch.stft({draft.x}, 4, {options}, return_complex=True))"
