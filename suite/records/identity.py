"""What a child finds when it loads a case and runs its float model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Digests that tell a loaded model and its samples from any other. Empty where it did not load."""

    # A digest of each part of the loaded case, such as its weights, as in `Result.contents`.
    contents: Mapping[str, str] = field(default_factory=dict)
    # A digest of the float model's outputs, which also shows a change in code that no file or weight holds.
    outputs: str = ""
    # A digest of the inputs of each call.
    samples: Sequence[str] = ()
    # The same for the calibration data. None where the pair has none, and is calibrated on its calls.
    calibration_samples: Sequence[str] | None = None
    # Whether a call depends on the state that the calls before it left.
    has_state: bool = False
    # Whether the shapes of the inputs differ between calls.
    has_several_shapes: bool = False
    # For one graph of a model that generates: the names of all of its graphs, and for each call, the position
    # of the judged prompt that the call is made from.
    graph_names: Sequence[str] = ()
    prompt_of_call: Sequence[int] = ()


@dataclass(frozen=True, kw_only=True)
class ExportedIdentity(Identity):
    """An identity that also covers what a flow is given to lower, and so tells which runs are the same."""

    # A digest of the exported graph and of every tensor that it stores.
    graph: str
    # A digest of the right outputs after any --postprocess, which may read files of its own.
    judged_outputs: str
    # A digest of the file that each option names, under a key such as "--inputs".
    options: Mapping[str, str]
    # A digest of each file that the value of a --flow-option names.
    flow_option_files: Mapping[str, str] = field(default_factory=dict)
    # Each node's op and module, by the node's name.
    nodes: Mapping[str, tuple[str, str]]
    came_quantized: bool
