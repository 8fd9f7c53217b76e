"""Names the samples, and chooses the default tier."""

import re
from typing import Any

import torch

from suite.core.cases import Case
from suite.opinfo import exclusions
from suite.opinfo.database import Op, Sample, ops
from suite.opinfo.modules import as_module
from suite.opinfo.ranges import draw_in_range

# Where in an op's list of samples to pick. Halves and thirds would keep step with the nested loops that
# make the list, and so give the same inner arguments each time.
ORDINARY_PICKS = (0.17, 0.79)
EDGE_PICKS = (0.41,)


def cases(all_samples: bool) -> list[Case]:
    found: list[Case] = []
    for op in ops().values():
        usable = _usable(op)
        found += (_case(op, index) for index in (usable if all_samples else _default_tier(usable)))
    return found


def find(name: str, dtype: str) -> Case:
    match = re.fullmatch(r"opinfo_(\w+)_(0|[1-9][0-9]*)", name)
    if match and (op := ops().get(match[1])) and op.dtype == dtype:
        index = int(match[2])
        if index in _usable(op):
            return _case(op, index)
    raise KeyError(f"no opinfo case is named {name!r} with dtype {dtype}")


def _case(op: Op, index: int) -> Case:
    def build() -> Any:
        return as_module(op, draw_in_range(op, index))

    return Case(name=f"opinfo_{op.identifier}_{index}", function=build, dtype=str(op.dtype))


def _usable(op: Op) -> dict[int, Sample]:
    if op.dtype is None or exclusions.op_reason(op.name):
        return {}
    # A seed of its own, so that the list neither depends on the run's seed nor disturbs it.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        samples = op.samples()
    return {i: sample for i, sample in enumerate(samples) if not exclusions.sample_reason(op.name, sample)}


def _default_tier(usable: dict[int, Sample]) -> list[int]:
    """Two ordinary samples, to show a wrong answer, and an empty or scalar one, to show a crash."""
    edge = [index for index, sample in usable.items() if _is_edge(sample)]
    ordinary = sorted(usable.keys() - edge)
    groups = ((ordinary, ORDINARY_PICKS), (edge, EDGE_PICKS))
    return sorted({group[int(at * len(group))] for group, picks in groups if group for at in picks})


def _is_edge(sample: Sample) -> bool:
    sizes = [tensor.numel() for tensor in sample.tensors]
    return min(sizes) == 0 or max(sizes) == 1
