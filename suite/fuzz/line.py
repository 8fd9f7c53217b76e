"""One line of a generated graph's `forward`, with the tensors and the nodes that trying it gave."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch

from suite.fuzz.draft import NewAttribute, NewInput
from suite.records.triggers import Use

# An attribute of the module, an input such as x1, or a result such as v1.
_TENSOR_NAME = re.compile(r"\b(?:self\.\w+|[xv]\d+)\b")


def tensor_names(code: str) -> list[str]:
    """Name the tensors that an expression reads, in the order in which they first appear."""
    return list(dict.fromkeys(_TENSOR_NAME.findall(code)))


@dataclass(frozen=True)
class TensorStreams:
    """The states of torch's generator from which the next input and the next attribute are drawn.

    The case seeds the two apart, so a new line changes none of the tensors of the lines before it.
    """

    inputs: torch.Tensor
    attributes: torch.Tensor


@dataclass(frozen=True, kw_only=True)
class GraphLine:
    """A layer that has run and traced."""

    layer: str
    # The expression to the right of the equals sign, and the names to the left of it.
    code: str
    results: Sequence[str]
    # Whether the expression gives a sequence of tensors, even if that has only one.
    unpacks: bool
    inputs: Sequence[NewInput]
    attributes: Sequence[NewAttribute]
    # Its new inputs, its new attributes and its results, by name; and the same with the errors of 8 bits.
    tensors: Mapping[str, torch.Tensor]
    twins: Mapping[str, torch.Tensor]
    # The op and the facts of each of its nodes.
    uses: Sequence[Use]
    # Each edge that ends at one of its nodes, as "op -> op".
    op_pairs: Sequence[str]
    streams_after: TensorStreams

    @property
    def reads(self) -> list[str]:
        return tensor_names(self.code)
