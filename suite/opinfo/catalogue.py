"""Names OpInfo's samples as cases, and chooses the few of each op that run by default."""

import re
from typing import Any

import torch

from suite.core.cases import Case
from suite.opinfo import exclusions
from suite.opinfo.database import OpEntry, Sample, ops
from suite.opinfo.modules import as_module
from suite.opinfo.ranges import draw_in_range

# Where in an op's list of samples to pick. Halves and thirds would keep step with the nested loops that
# make the list, and so give the same inner arguments each time.
ORDINARY_PICKS = (0.17, 0.79)
EDGE_PICKS = (0.41,)


def cases(*, all_samples: bool) -> list[Case]:
    """List a few samples of each op, or all of them."""
    listed: list[Case] = []
    for op in ops().values():
        usable = _usable(op)
        indices = list(usable) if all_samples else _default_indices(usable)
        listed += [_case(op, index) for index in indices]
    return listed


def find(name: str, dtype: str) -> Case:
    """Return the case whose name holds an op's identifier and a sample's index, or raise KeyError."""
    match = re.fullmatch(r"opinfo_(\w+)_(0|[1-9][0-9]*)", name)
    if match and (op := ops().get(match[1])) and op.dtype == dtype:
        index = int(match[2])
        if index in _usable(op):
            return _case(op, index)
    raise KeyError(f"no opinfo case is named {name!r} with dtype {dtype}")


def _case(op: OpEntry, index: int) -> Case:
    def build() -> Any:
        return as_module(op, draw_in_range(op, index))

    return Case(name=f"opinfo_{op.identifier}_{index}", function=build, dtype=str(op.dtype))


def _usable(op: OpEntry) -> dict[int, Sample]:
    """Return the samples that are not left out, by their index among all of the op's samples."""
    if op.dtype is None or exclusions.op_reason(op.name):
        return {}
    # The samples get a seed of their own, so that the list neither depends on the run's seed nor disturbs it.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        samples = op.samples()
    return {
        index: sample for index, sample in enumerate(samples) if not exclusions.sample_reason(op.name, sample)
    }


def _default_indices(usable: dict[int, Sample]) -> list[int]:
    """Pick two ordinary samples, to show a wrong answer, and an empty or scalar one, to show a crash."""
    edge = [index for index, sample in usable.items() if _is_edge(sample)]
    ordinary = sorted(usable.keys() - edge)
    return sorted(_picked(ordinary, ORDINARY_PICKS) | _picked(edge, EDGE_PICKS))


def _picked(indices: list[int], fractions: tuple[float, ...]) -> set[int]:
    """Return the indices that are these fractions of the way through the list."""
    return {indices[int(fraction * len(indices))] for fraction in fractions} if indices else set()


def _is_edge(sample: Sample) -> bool:
    """Say whether the sample has an empty tensor, or nothing but single values."""
    sizes = [tensor.numel() for tensor in sample.tensors]
    return min(sizes) == 0 or max(sizes) == 1
