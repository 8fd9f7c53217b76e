"""Searches for the smallest cut of a graph that fails as the whole did."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from suite.graph.nodes import Cut, Graph
from suite.probes.failure import Failure
from suite.probes.prober import OutOfTime, Prober, ProbeResult
from suite.probes.symptom import is_marginal, wrong_output
from suite.records.result import Status

Nodes = tuple[int, ...]

# Up to this many nodes, trying each alone is the quickest search.
_FEW = 4
_SMALL_TENSOR = 48
_SMALLER_SIZES = (2, 4, 16)
_TRIES_IF_INTERMITTENT = 3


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


class Reduction:
    """The best cut so far, which each step improves until the budget ends."""

    def __init__(self, failure: Failure, graph: Graph, budget: float, say: Callable[[str], None]) -> None:
        self.failure, self.graph, self._say = failure, graph, say
        self.cut = Cut(graph.nodes)
        # How `cut` fails. Until a probe has failed, that is taken from the run.
        self.seen = ProbeResult(failure.result, failure.log)
        self.proven = self.out_of_time = False
        # Whether the same ops do not fail on a copy of the buffers that they mutate.
        self.needs_state = False
        self._left, self._deadline = budget, math.inf
        statuses = {attempt.status for attempt in failure.result.attempts}
        self.tries = _TRIES_IF_INTERMITTENT if len(statuses) > 1 else 1

    def is_alike(self, seen: ProbeResult) -> bool:
        return seen.symptom.same_way(self.failure.symptom)

    def narrow(self, prober: Prober, hints: Sequence[Cut] = (), shrink_hint: bool = False) -> None:
        """Find the culprit. A hint is a likely cut, such as what another flow's failure came down to."""
        with self._timed():
            hinted = any(self._accept(prober, hint) for hint in hints if hint != self.cut)
            if not hinted or shrink_hint:
                fewest_nodes(self.cut.nodes, lambda nodes: self._accept(prober, Cut(nodes)))
            if self.seen.symptom.status is Status.MISMATCH and not is_marginal(self.seen.result):
                if not hinted:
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
        with self._timed():
            if self.graph.several_calls:
                self._accept(prober, replace(self.cut, one_call=True))
            self._drop_keywords(prober)
            self._drop_outputs(prober)
            self._shrink(prober)
            self._accept(prober, replace(self.cut, tidy=True))

    @contextmanager
    def _timed(self) -> Iterator[None]:
        self._deadline = time.monotonic() + self._left
        with suppress(OutOfTime):
            yield
        self._left, self._deadline = self._deadline - time.monotonic(), math.inf

    def _accept(self, prober: Prober, cut: Cut) -> bool:
        left = self._deadline - time.monotonic()
        try:
            if not prober.reduced(self.failure, cut):
                return False
            for attempt in range(self.tries):
                seen = prober.probe(self.failure, cut, attempt=attempt, within=left)
                if self.is_alike(seen) and not is_marginal(seen.result):
                    if len(cut.nodes) < len(self.cut.nodes) and len(self.graph.nodes) > 4 * _FEW:
                        self._say(f"{len(cut.nodes)} of {len(self.graph.nodes)} nodes still fail")
                    self.cut, self.seen, self.proven = cut, seen, True
                    return True
        except OutOfTime:
            self.out_of_time = True
            raise
        return False

    def _try_without_state(self, prober: Prober) -> None:
        reduced, cut = prober.reduced(self.failure, self.cut), replace(self.cut, stateless=True)
        if reduced and reduced.mutated_buffers and prober.reduced(self.failure, cut):
            seen = prober.probe(self.failure, cut, within=self._deadline - time.monotonic())
            self.needs_state = not seen.result.status.fails

    def _drop_keywords(self, prober: Prober) -> None:
        for index in self.cut.nodes if len(self.cut.nodes) <= _FEW else ():
            for name in reversed(list(self.graph.steps[index].keywords)):
                if (index, name) not in self.cut.without:
                    self._accept(prober, replace(self.cut, without=(*self.cut.without, (index, name))))

    def _drop_outputs(self, prober: Prober) -> None:
        reduced = prober.reduced(self.failure, self.cut)
        if not reduced or len(reduced.outputs) < 2:
            return
        outputs, wrong = self.seen.result.outputs, wrong_output(self.seen.result)
        index = list(outputs).index(wrong) if wrong else 0
        if index < len(reduced.outputs):
            self._accept(prober, replace(self.cut, outputs=(reduced.outputs[index],)))

    def _shrink(self, prober: Prober) -> None:
        def large_shapes() -> list[Sequence[int]]:
            reduced = prober.reduced(self.failure, self.cut)
            shapes = [] if not reduced or reduced.dynamic else [each[2] for each in reduced.tensors]
            return [shape for shape in shapes if math.prod(shape) > _SMALL_TENSOR]

        for size in sorted({size for shape in large_shapes() for size in shape}, reverse=True):
            if any(size in shape for shape in large_shapes()):
                for smaller in (each for each in _SMALLER_SIZES if each < size):
                    if self._accept(prober, replace(self.cut, sizes=(*self.cut.sizes, (size, smaller)))):
                        break
