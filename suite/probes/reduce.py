"""Searches for the smallest cut of a graph that fails as the whole did."""

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from suite.graph.nodes import Cut, Graph, Step, has_dead_node
from suite.probes.failure import Failure
from suite.probes.outcome import OutOfTime, ProbeResult
from suite.probes.prober import Prober
from suite.probes.symptom import is_marginal, wrong_output
from suite.records.result import Stage, Status

# Positions of steps in a graph.
Nodes = tuple[int, ...]

# Up to this many nodes, trying each alone is the quickest search.
_FEW_NODES = 4
# The search reports each smaller cut of a graph that has more nodes than this.
_MANY_NODES = 24
# A tensor with at most this many elements is not worth shrinking.
_SMALL_TENSOR = 48
_SMALLER_SIZES = (2, 4, 16)
# A weight's size is often a small multiple of another, as an LSTM's four gates are.
_MULTIPLES = (2, 3, 4)
_TRIES_IF_INTERMITTENT = 3
_PROGRESS_SECONDS = 20.0
_LOWERING_STAGES = (Stage.EXPORT, Stage.QUANTIZE, Stage.LOWER, Stage.SERIALIZE)


def fewest_nodes(nodes: Nodes, fails: Callable[[Nodes], bool]) -> Nodes:
    """Return nodes that fail, and of which none can be left out.

    Earlier nodes are preferred, since a model's values first depart from the right ones there.
    """
    nodes = _halved_while_failing(nodes, fails)
    if 1 < len(nodes) <= _FEW_NODES:
        for node in nodes:
            if fails((node,)):
                return (node,)
    return _without_needless_runs(nodes, fails)


def _halved_while_failing(nodes: Nodes, fails: Callable[[Nodes], bool]) -> Nodes:
    """Keep the first, the last or the middle half of the nodes, for as long as one of these fails."""
    while len(nodes) > _FEW_NODES:
        half = (len(nodes) + 1) // 2
        quarter = len(nodes) // 4
        halves = (nodes[:half], nodes[half:], nodes[quarter : quarter + half])
        failing = next((candidate for candidate in halves if fails(candidate)), None)
        if failing is None:
            break
        nodes = failing
    return nodes


def _without_needless_runs(nodes: Nodes, fails: Callable[[Nodes], bool]) -> Nodes:
    """Leave out ever shorter runs of nodes, starting from the end, until no single node can be left out."""
    run_length = max(len(nodes) // 4, 1)
    while len(nodes) > 1:
        count_before = len(nodes)
        for end in range(count_before, 0, -run_length):
            rest = nodes[: max(end - run_length, 0)] + nodes[end:]
            if rest and fails(rest):
                nodes = rest
        if run_length == 1 and len(nodes) == count_before:
            break
        run_length = max(min(run_length // 2, len(nodes) // 2), 1)
    return nodes


class ReductionBudget:
    """The seconds for one failure, which all of its reductions share."""

    def __init__(self, seconds: float) -> None:
        self._unspent = seconds
        self._deadline = math.inf

    @property
    def left(self) -> float:
        """Return the seconds that are left. Outside `spending` there is no limit."""
        return self._deadline - time.monotonic()

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Count the block's time against the budget, and leave the block when a probe runs out of time."""
        is_outermost = self._deadline == math.inf
        self._deadline = min(self._deadline, time.monotonic() + self._unspent)
        with suppress(OutOfTime):
            yield
        if is_outermost:
            self._unspent = self.left
            self._deadline = math.inf


class Reduction:
    """Holds the best cut so far of a failure's graph. `narrow` and `polish` improve it within the budget."""

    def __init__(
        self, failure: Failure, graph: Graph, budget: float | ReductionBudget, say: Callable[[str], None]
    ) -> None:
        self.failure = failure
        self.graph = graph
        self.budget = budget if isinstance(budget, ReductionBudget) else ReductionBudget(budget)
        self.cut = Cut(graph.nodes)
        # How `cut` fails. Until a probe has failed, this is the pair's own run.
        self.failing_run = ProbeResult(failure.result, failure.log)
        # Whether `cut` has been written out as a model and seen to fail.
        self.proven = False
        self.out_of_time = False
        # Whether the same ops do not fail on a copy of the buffers that they mutate.
        self.needs_state = False
        # A corrupt heap kills the process later, of any signal and in any place.
        self.corrupts_heap = failure.symptom.corrupt_heap
        # How many runs of a cut must miss the fault before the cut is rejected.
        is_intermittent = len({attempt.status for attempt in failure.result.attempts}) > 1
        self.tries = _TRIES_IF_INTERMITTENT if is_intermittent else 1
        self._say = say
        self._reported_at = time.monotonic()

    @property
    def steps(self) -> list[Step]:
        """Return the nodes of the best cut so far."""
        return [self.graph.steps[index] for index in self.cut.nodes]

    def is_alike(self, run: ProbeResult) -> bool:
        """Tell whether a run fails as the pair did. Once a heap is seen to be corrupt, any crash does."""
        if self._both_crash(run):
            self.corrupts_heap |= run.symptom.corrupt_heap
            if self.corrupts_heap:
                return True
        return run.symptom.same_way(self.failure.symptom)

    def narrow(self, prober: Prober, hints: Sequence[Cut] = (), *, shrink_hint: bool = False) -> None:
        """Find the nodes that cause the failure.

        A hint is a likely cut, such as what another flow's failure came down to. The first hint that fails
        ends the search, unless `shrink_hint` says that it may hold needless nodes.
        """
        with self.budget.spending():
            took_a_hint = any(hint != self.cut and self._accept(prober, hint) for hint in hints)
            if shrink_hint or not took_a_hint:
                fewest_nodes(self.cut.nodes, lambda nodes: self._accept(prober, Cut(nodes)))
            if self.failing_run.symptom.status is Status.MISMATCH and not is_marginal(
                self.failing_run.result
            ):
                if not self.cut.without:
                    self._drop_keywords(prober)
                self._try_without_state(prober)

    def prove(self, prober: Prober) -> bool:
        """Tell whether the cut fails when written out as source. A draft needs this, so it has no budget."""
        if not self.proven and not self._accept(prober, self.cut) and self.tries == 1:
            # The fault may be intermittent, and the search may then have rejected good cuts.
            self.tries = _TRIES_IF_INTERMITTENT
            if self._accept(prober, self.cut):
                self.narrow(prober)
        return self.proven

    def polish(self, prober: Prober) -> None:
        """Make the cut easy to read, by each simplification with which it still fails."""
        with self.budget.spending():
            if self.graph.several_calls:
                self._accept(prober, replace(self.cut, one_call=True))
            self._drop_keywords(prober)
            self._drop_outputs(prober)
            self._shrink(prober)
            self._accept(prober, replace(self.cut, tidy=True))

    def _accept(self, prober: Prober, cut: Cut) -> bool:
        """Make this cut the best so far if it fails as the pair did, and tell whether it does."""
        fewest = len(self.cut.nodes)
        if fewest > _FEW_NODES and time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            self._report(f"trying {len(cut.nodes)} nodes, with {fewest} the fewest so far")
        try:
            run = self._failing_run(prober, cut)
        except OutOfTime:
            self.out_of_time = True
            raise
        if run is None:
            return False
        if len(cut.nodes) < fewest and len(self.graph.nodes) > _MANY_NODES:
            self._report(f"{len(cut.nodes)} of {len(self.graph.nodes)} nodes still fail")
        self.cut = cut
        self.failing_run = run
        self.proven = True
        return True

    def _failing_run(self, prober: Prober, cut: Cut) -> ProbeResult | None:
        """Return a run in which the cut clearly fails as the pair did, or None if no try shows that."""
        if not prober.reduced(self.failure, cut, self.budget.left):
            return None
        for attempt in range(self.tries):
            run = prober.probe(self._to_probe, cut, attempt=attempt, within=self.budget.left)
            if self._both_crash(run) and not self.is_alike(run):
                # Another bug would crash the same way twice. A corrupt heap crashes somewhere new.
                repeat = prober.probe(self.failure, cut, attempt=attempt + 1, within=self.budget.left).symptom
                self.corrupts_heap = repeat.status is Status.CRASH and not repeat.same_way(run.symptom)
            if self.is_alike(run) and not is_marginal(run.result):
                return run
        return None

    @property
    def _to_probe(self) -> Failure:
        """The failure with the settings that its cuts need.

        To show an error of the lowering, a cut need not run, which takes minutes for a large one.
        """
        failure = self.failure
        fails_to_lower = failure.result.status is Status.ERROR and failure.result.stage in _LOWERING_STAGES
        if fails_to_lower and len(self.graph.nodes) > _MANY_NODES:
            return replace(failure, settings=replace(failure.settings, compile_only=True))
        return failure

    def _both_crash(self, run: ProbeResult) -> bool:
        return run.symptom.status is Status.CRASH and self.failure.symptom.status is Status.CRASH

    def _report(self, text: str) -> None:
        self._reported_at = time.monotonic()
        left = self.budget.left
        self._say(f"{text} ({left:.0f} s left)" if 0 < left < math.inf else text)

    def _try_without_state(self, prober: Prober) -> None:
        """Find out whether the fault is in the keeping of state, and not in an op."""
        reduced = prober.reduced(self.failure, self.cut)
        stateless = replace(self.cut, stateless=True)
        if reduced and reduced.mutated_buffers and prober.reduced(self.failure, stateless):
            run = prober.probe(self.failure, stateless, within=self.budget.left)
            self.needs_state = not run.result.status.fails

    def _drop_keywords(self, prober: Prober) -> None:
        """Leave each optional argument that the fault does not need at its default, if the cut is small."""
        if len(self.cut.nodes) > _FEW_NODES:
            return
        for index in self.cut.nodes:
            for name in reversed(list(self.graph.steps[index].keywords)):
                cut = replace(self.cut, without=(*self.cut.without, (index, name)))
                if (index, name) in self.cut.without or has_dead_node(self.graph, cut):
                    continue
                is_mode = self.graph.steps[index].keywords[name].startswith('"')
                if not (is_mode and self._gives_other_qnn_ops(prober, cut)):
                    self._accept(prober, cut)

    def _gives_other_qnn_ops(self, prober: Prober, cut: Cut) -> bool:
        """Tell whether a cut of a wrong model has other QNN ops, whose failure would be another fault."""
        symptom = self.failing_run.symptom
        is_wrong_on_backend = symptom.status is Status.MISMATCH and symptom.stage is Stage.RUN
        if not (is_wrong_on_backend and prober.reduced(self.failure, cut, self.budget.left)):
            return False
        op_types = []
        for compared in (self.cut, cut):
            inspection = prober.probe(
                self.failure, compared, inspect=True, within=self.budget.left
            ).inspection
            op_types.append({op.type for op in inspection.qnn} if inspection else set())
        return op_types[0] != op_types[1]

    def _drop_outputs(self, prober: Prober) -> None:
        """Return only the wrong output, or only the first if the failure is not a wrong answer."""
        reduced = prober.reduced(self.failure, self.cut)
        if not reduced or len(reduced.outputs) < 2:
            return
        wrong = wrong_output(self.failing_run.result)
        position = list(self.failing_run.result.outputs).index(wrong) if wrong else 0
        # The slice is empty for an output of a later call, and for a mutated tensor.
        cut = replace(self.cut, outputs=tuple(reduced.outputs[position : position + 1]))
        if cut.outputs and not has_dead_node(self.graph, cut):
            self._accept(prober, cut)

    def _shrink(self, prober: Prober) -> None:
        """Replace each size of a large tensor, the largest first, by the smallest one that still fails."""
        reduced = prober.reduced(self.failure, self.cut)
        if not reduced or reduced.dynamic:
            return
        shapes = [shape for _, _, shape in reduced.tensors]
        for size, multiples in _sizes_to_shrink(shapes, stored_shapes=shapes[reduced.inputs :]):
            if self._is_in_a_large_tensor(size, shapes):
                self._shrink_size(prober, size, multiples)

    def _is_in_a_large_tensor(self, size: int, shapes: Sequence[Sequence[int]]) -> bool:
        """Tell whether a tensor with an axis of this size is still large, after what has been shrunk."""
        shrunk = dict(self.cut.sizes)
        return any(
            size in shape and math.prod(shrunk.get(length, length) for length in shape) > _SMALL_TENSOR
            for shape in shapes
        )

    def _shrink_size(self, prober: Prober, size: int, multiples: Collection[int]) -> None:
        for smaller in _SMALLER_SIZES:
            sizes = [(factor * size, factor * smaller) for factor in (1, *multiples)]
            if smaller < size and self._accept(prober, replace(self.cut, sizes=(*self.cut.sizes, *sizes))):
                return


def _sizes_to_shrink(
    shapes: Sequence[Sequence[int]], stored_shapes: Sequence[Sequence[int]]
) -> Iterator[tuple[int, list[int]]]:
    """Yield each size, the largest first, with the factors of the larger sizes that must shrink with it.

    Eager mode does not check every weight's shape, so sizes that may belong together shrink together.
    """
    matrices = [shape for shape in stored_shapes if len(shape) == 2]
    weight_sizes = {size for shape in matrices for size in shape if size > 1} if len(matrices) > 1 else set()
    for size in sorted({size for shape in shapes for size in shape}, reverse=True):
        if size not in weight_sizes:
            yield size, []
        elif not any(size == factor * base for factor in _MULTIPLES for base in weight_sizes):
            yield size, [factor for factor in _MULTIPLES if factor * size in weight_sizes]
