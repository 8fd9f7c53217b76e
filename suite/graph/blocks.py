"""Divides a graph into blocks, which are the smallest pieces whose cost on HTP means anything alone.

HTP fuses a batch norm or a ReLU-like clamp into the op before it. Estimated alone, such a node would be
charged for moving a whole tensor in and out, so it stays in the block of that op. Imports no torch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from suite.graph.nodes import Cut, Graph, Step
from suite.records.recipe import enclosing

# The families of the ops that HTP fuses into the op before them, or that move no data, in lower case.
_FUSED_FAMILIES = frozenset(
    {
        *("batch_norm", "batchnormalization", "relu", "relu6", "hardtanh", "clip"),
        *("dropout", "identity", "alias", "detach", "clone", "contiguous"),
        *("quantizelinear", "quantize_per_tensor", "quantize_per_channel"),
    }
)
# Outside a cut, such a node would hand the cut floats, and the op that reads them would not be quantized.
_DEQUANTIZING_FAMILIES = frozenset({"dequantizelinear", "dequantize_per_tensor", "dequantize_per_channel"})


@dataclass(frozen=True)
class Block:
    """One op that does work, with the nodes that are fused into it. Each is a position in the graph."""

    main: int
    nodes: tuple[int, ...]


def blocks_of(graph: Graph) -> list[Block]:
    """Return the graph's blocks in order. A node that only computes a constant is in none."""
    varying = set(graph.varying)
    members: dict[int, list[int]] = {}
    # For each value, the main node of the block that computes it.
    makers: dict[str, int] = {}
    for index in graph.nodes:
        step = graph.steps[index]
        maker = next((makers[name] for name in step.reads() if name in makers), None)
        if _is_constant_or_dequantize(step, varying):
            continue
        main = maker if maker is not None and step.family.lower() in _FUSED_FAMILIES else index
        members.setdefault(main, []).append(index)
        makers.update(dict.fromkeys(step.results, main))
    return [Block(main, tuple(nodes)) for main, nodes in members.items()]


def cut_of(graph: Graph, blocks: Sequence[Block]) -> Cut:
    """Return the cut that holds these blocks, with the nodes that make their weights and dequantize."""
    varying = set(graph.varying)
    along = {
        name: index
        for index in graph.nodes
        if _is_constant_or_dequantize(graph.steps[index], varying)
        for name in graph.steps[index].results
    }
    kept = {index for block in blocks for index in block.nodes}
    waiting = list(kept)
    while waiting:
        for name in graph.steps[waiting.pop()].reads():
            if name in along and along[name] not in kept:
                kept.add(along[name])
                waiting.append(along[name])
    # The cost does not depend on the values, so one call is enough to calibrate on.
    return Cut(tuple(sorted(kept)), one_call=graph.several_calls)


def _is_constant_or_dequantize(step: Step, varying: set[str]) -> bool:
    is_constant = varying.isdisjoint(step.results) and not step.mutates
    return is_constant or step.family.lower() in _DEQUANTIZING_FAMILIES


def split_by_module(graph: Graph, blocks: Sequence[Block], most: int) -> list[list[Block]]:
    """Split two or more blocks into at most `most` runs, along the outermost modules that they differ in."""
    depth = len(enclosing(common_module(graph, blocks)))

    def submodule(block: Block) -> object:
        """Return the block's module one level down. A block of the common module itself stands alone."""
        modules = enclosing(graph.steps[block.main].module)
        return modules[depth] if depth < len(modules) else block

    runs = [list(run) for _, run in groupby(blocks, submodule)]
    if len(runs) <= most:
        return runs
    bounds = [len(runs) * number // most for number in range(most + 1)]
    return [[block for run in runs[start:stop] for block in run] for start, stop in pairwise(bounds)]


def common_module(graph: Graph, blocks: Sequence[Block]) -> str:
    """Return the innermost module that holds all of these blocks, or "" if only the model itself does."""
    first, *others = (enclosing(graph.steps[block.main].module) for block in blocks)
    shared = [module for module in first if all(module in modules for modules in others)]
    return shared[-1] if shared else ""


def name_of(graph: Graph, blocks: Sequence[Block], all_blocks: Sequence[Block]) -> str:
    """Name a run of blocks by its module if it is the whole of one, and else by its first and last nodes."""
    module = common_module(graph, blocks)
    in_module = [block for block in all_blocks if module in enclosing(graph.steps[block.main].module)]
    if len(in_module) == len(blocks):
        return module
    first, last = (_place_of(graph.steps[block.main]) for block in (blocks[0], blocks[-1]))
    return first if len(blocks) == 1 else f"{first} to {last}"


def _place_of(step: Step) -> str:
    return f"{step.name} in {step.module}" if step.module else step.name
