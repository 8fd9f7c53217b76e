"""The layers that graphs are made of.

A layer writes one expression. It need not make sure that the expression is valid, because the builder runs
each expression and refuses one that raises.
"""

from types import ModuleType

from suite.fuzz.layers import movement, networks, sequences
from suite.fuzz.layers.kind import LayerKind
from suite.fuzz.layers.templates import TEMPLATE_LAYERS


def _declared_in(module: ModuleType) -> list[LayerKind]:
    return [value for value in vars(module).values() if isinstance(value, LayerKind)]


# A seed's graphs depend on this order. Where two templates have the same text, the later one counts.
LAYERS = {
    kind.name: kind
    for kind in (*TEMPLATE_LAYERS, *_declared_in(networks), *_declared_in(movement), *_declared_in(sequences))
}

# FOLLOWERS names the layers that come after a layer in real models. Frameworks fuse such pairs, or change the
# layout round them.
_ACTIVATIONS = ["F.relu({x})", "F.relu6({x})", "F.hardswish({x})", "F.silu({x})", "F.gelu({x})", "prelu"]
FOLLOWERS = {
    "conv": [
        "batch_norm",
        "batch_norm",
        "{x} + {operand}",
        "pool",
        "reshape",
        "permute",
        "unsqueeze",
        "join",
        *_ACTIVATIONS,
    ],
    "conv_transpose": ["batch_norm", "sliced", "join", *_ACTIVATIONS[:2]],
    "batch_norm": ["{x} + {operand}", "conv", *_ACTIVATIONS],
    "linear": ["batch_norm", "layer_norm", "reshape", "{x}.chunk(2, {dim})", "attention", *_ACTIVATIONS],
    "matmul": ["{x} + {operand}", "{x} * {operand}", "F.softmax({x}, {dim})"],
    "pad": ["conv", "pool"],
    "permute": ["reshape", "permute", "layer_norm", "linear", "conv", "matmul"],
    "reshape": ["permute", "reshape", "linear", "conv"],
    "resize": ["conv", "join"],
    "pool": ["conv", "{x}.flatten(1)"],
}
