"""Searches for the smallest cut of a graph that fails as the whole did."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from suite.graph.nodes import Cut, Graph, has_dead_node
from suite.probes.failure import Failure
from suite.probes.prober import OutOfTime, Prober, ProbeResult
from suite.probes.symptom import is_marginal, wrong_output
from suite.records.result import Status

Nodes = tuple[int, ...]

# Up to this many nodes, trying each alone is the quickest search.
_FEW = 4
_SMALL_TENSOR = 48
_SMALLER_SIZES = (2, 4, 16)
# A weight's size is often a small multiple of another, as an LSTM's four gates are.
_MULTIPLES = (2, 3, 4)
_TRIES_IF_INTERMITTENT = 3
_PROGRESS_SECONDS = 20.0


def fewest_nodes(nodes: Nodes, fails: Callable[[Nodes], bool]) -> Nodes:
    """Nodes that fail and of which none can go. Earlier ones are preferred: they depart first."""
    while len(nodes) > _FEW:
        half, quarter = (len(nodes) + 1) // 2, len(nodes) // 4
        windows = (nodes[:half], nodes[half:], nodes[quarter : quarter + half])
        if not (found := next(filter(fails, windows), None)):
            break
        nodes = found
    if 1 < len(nodes) <= _FEW and (found := next(filter(fails, ((node,) for node in nodes)), None)):
        return found
    size = max(len(nodes) // 4, 1)
    while len(nodes) > 1:
        before = len(nodes)
        for end in range(before, 0, -size):
            if (rest := nodes[: max(end - size, 0)] + nodes[end:]) and fails(rest):
                nodes = rest
        if size == 1 and len(nodes) == before:
            break
        size = max(min(size // 2, len(nodes) // 2), 1)
    return nodes


class ReductionBudget:
    """The seconds for one failure, which all of its reductions share."""

    def __init__(self, seconds: float) -> None:
        self._left, self._deadline = seconds, math.inf

    @property
    def left(self) -> float:
        """Unlimited outside `spending`."""
        return self._deadline - time.monotonic()

    @contextmanager
    def spending(self) -> Iterator[None]:
        """The block is left when a probe runs out of time."""
        outermost = self._deadline == math.inf
        self._deadline = min(self._deadline, time.monotonic() + self._left)
        with suppress(OutOfTime):
            yield
        if outermost:
            self._left, self._deadline = self.left, math.inf


class Reduction:
    """The best cut so far, which each step improves until the budget ends."""

    def __init__(
        self, failure: Failure, graph: Graph, budget: float | ReductionBudget, say: Callable[[str], None]
    ) -> None:
        self.failure, self.graph, self._say = failure, graph, say
        self.budget = budget if isinstance(budget, ReductionBudget) else ReductionBudget(budget)
        self.cut = Cut(graph.nodes)
        # How `cut` fails. Until a probe has failed, that is taken from the run.
        self.seen = ProbeResult(failure.result, failure.log)
        self.proven = self.out_of_time = False
        # Whether the same ops do not fail on a copy of the buffers that they mutate.
        self.needs_state = False
        # A corrupt heap kills the process later, of any signal and in any place.
        self.corrupts_heap = failure.symptom.corrupt_heap
        statuses = {attempt.status for attempt in failure.result.attempts}
        self.tries = _TRIES_IF_INTERMITTENT if len(statuses) > 1 else 1
        self._said_at = time.monotonic()

    def is_alike(self, seen: ProbeResult) -> bool:
        if seen.symptom.status is self.failure.symptom.status is Status.CRASH:
            self.corrupts_heap |= seen.symptom.corrupt_heap
            if self.corrupts_heap:
                return True
        return seen.symptom.same_way(self.failure.symptom)

    def narrow(self, prober: Prober, hints: Sequence[Cut] = (), shrink_hint: bool = False) -> None:
        """Find the culprit. A hint is a likely cut, such as what another flow's failure came down to."""
        with self.budget.spending():
            hinted = next((hint for hint in hints if hint != self.cut and self._accept(prober, hint)), None)
            if not hinted or shrink_hint:
                fewest_nodes(self.cut.nodes, lambda nodes: self._accept(prober, Cut(nodes)))
            if self.seen.symptom.status is Status.MISMATCH and not is_marginal(self.seen.result):
                if not self.cut.without:
                    self._drop_keywords(prober)
                self._try_without_state(prober)

    def prove(self, prober: Prober) -> bool:
        """Whether the cut, written out as source, fails too. Outside the budget: a draft needs it."""
        if not self.proven and not self._accept(prober, self.cut) and self.tries == 1:
            self.tries = _TRIES_IF_INTERMITTENT
            if self._accept(prober, self.cut):
                self.narrow(prober)
        return self.proven

    def polish(self, prober: Prober) -> None:
        """Make the cut easy to read."""
        with self.budget.spending():
            if self.graph.several_calls:
                self._accept(prober, replace(self.cut, one_call=True))
            self._drop_keywords(prober)
            self._drop_outputs(prober)
            self._shrink(prober)
            self._accept(prober, replace(self.cut, tidy=True))

    def _accept(self, prober: Prober, cut: Cut) -> bool:
        if len(self.cut.nodes) > _FEW and time.monotonic() - self._said_at > _PROGRESS_SECONDS:
            self._report(f"trying {len(cut.nodes)} nodes, with {len(self.cut.nodes)} the fewest so far")
        try:
            if not prober.reduced(self.failure, cut, self.budget.left):
                return False
            for attempt in range(self.tries):
                seen = prober.probe(self.failure, cut, attempt=attempt, within=self.budget.left)
                if seen.symptom.status is self.failure.symptom.status is Status.CRASH and not self.is_alike(
                    seen
                ):
                    again = prober.probe(self.failure, cut, attempt=attempt + 1, within=self.budget.left)
                    self.corrupts_heap = (
                        not again.symptom.same_way(seen.symptom) and again.symptom.status is Status.CRASH
                    )
                if self.is_alike(seen) and not is_marginal(seen.result):
                    if len(cut.nodes) < len(self.cut.nodes) and len(self.graph.nodes) > 6 * _FEW:
                        self._report(f"{len(cut.nodes)} of {len(self.graph.nodes)} nodes still fail")
                    self.cut, self.seen, self.proven = cut, seen, True
                    return True
        except OutOfTime:
            self.out_of_time = True
            raise
        return False

    def _report(self, text: str) -> None:
        self._said_at, left = time.monotonic(), self.budget.left
        self._say(text + f" ({left:.0f} s left)" * (0 < left < math.inf))

    def _try_without_state(self, prober: Prober) -> None:
        reduced, cut = prober.reduced(self.failure, self.cut), replace(self.cut, stateless=True)
        if reduced and reduced.mutated_buffers and prober.reduced(self.failure, cut):
            self.needs_state = not prober.probe(
                self.failure, cut, within=self.budget.left
            ).result.status.fails

    def _drop_keywords(self, prober: Prober) -> None:
        for index in self.cut.nodes if len(self.cut.nodes) <= _FEW else ():
            for name in reversed(list(self.graph.steps[index].keywords)):
                cut = replace(self.cut, without=(*self.cut.without, (index, name)))
                if (index, name) not in self.cut.without and not has_dead_node(self.graph, cut):
                    self._accept(prober, cut)

    def _drop_outputs(self, prober: Prober) -> None:
        reduced = prober.reduced(self.failure, self.cut)
        if not reduced or len(reduced.outputs) < 2:
            return
        outputs, wrong = self.seen.result.outputs, wrong_output(self.seen.result)
        index = list(outputs).index(wrong) if wrong else 0
        cut = replace(self.cut, outputs=tuple(reduced.outputs[index : index + 1]))
        if cut.outputs and not has_dead_node(self.graph, cut):
            self._accept(prober, cut)

    def _shrink(self, prober: Prober) -> None:
        """Eager mode does not check every weight's shape, so sizes that may belong together shrink
        together."""
        reduced = prober.reduced(self.failure, self.cut)
        if not reduced or reduced.dynamic:
            return
        shapes = [each[2] for each in reduced.tensors]
        matrices = [shape for shape in shapes[reduced.inputs :] if len(shape) == 2]
        of_weights = {size for shape in matrices for size in shape if size > 1 and matrices[1:]}
        for size in sorted({size for shape in shapes for size in shape}, reverse=True):
            if any(size == times * base for times in _MULTIPLES for base in of_weights if size in of_weights):
                continue
            tied = [times for times in _MULTIPLES if {size, times * size} <= of_weights]
            now = dict(self.cut.sizes)
            if any(size in e and math.prod(now.get(n, n) for n in e) > _SMALL_TENSOR for e in shapes):
                for smaller in (each for each in _SMALLER_SIZES if each < size):
                    sizes = [(times * size, times * smaller) for times in (1, *tied)]
                    if self._accept(prober, replace(self.cut, sizes=(*self.cut.sizes, *sizes))):
                        break
