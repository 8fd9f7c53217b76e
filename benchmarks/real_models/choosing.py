"""Decides which cut to run next, since a trigger such as a plain `conv2d` fits thousands of them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.real_models.matching import CandidateCut

# Any run takes about as long as this many more elements do.
_OVERHEAD_ELEMENTS = 200_000


@dataclass(frozen=True, kw_only=True)
class SearchLimits:
    """When the search for one finding's models ends."""

    runs: int = 24
    # A miss is a cut that passes, or that fails for another reason.
    misses: int = 6
    # A cut whose tensors have more elements than this in all is not run.
    elements: int = 3_000_000


class FindingSearch:
    """The runs so far for one finding."""

    def __init__(self, finding: str, candidates: Sequence[CandidateCut], limits: SearchLimits) -> None:
        self.finding = finding
        self.models_hit: set[str] = set()
        self.runs = 0
        self._limits = limits
        self._waiting = [candidate for candidate in candidates if candidate.cut.elements <= limits.elements]
        self._hit_kinds: set[tuple[str, str]] = set()
        self._misses_by_kind: Counter[tuple[str, str]] = Counter()

    def next_candidate(self) -> CandidateCut | None:
        """Return the cut that is most likely to add a model for its time, or None if the search is over."""
        misses = self._misses_by_kind.total()
        if self.runs >= self._limits.runs or misses >= self._limits.misses + len(self.models_hit):
            return None
        # A cut that lacks some of a trigger's facts seldom fails, so it gets only half of the misses.
        takes_loose_matches = misses < self._limits.misses / 2
        worthwhile = [
            candidate
            for candidate in self._waiting
            if not candidate.cut.models <= self.models_hit
            if takes_loose_matches or not candidate.distance[0] or _kind(candidate) in self._hit_kinds
        ]
        return min(worthwhile, key=self._rank, default=None)

    def note(self, candidate: CandidateCut, *, is_hit: bool) -> None:
        """Record what a run of this candidate showed."""
        self.runs += 1
        self._waiting = [
            other for other in self._waiting if (other.cut, other.flow) != (candidate.cut, candidate.flow)
        ]
        if is_hit:
            self.models_hit |= candidate.cut.models
            self._hit_kinds.add(_kind(candidate))
        else:
            self._misses_by_kind[_kind(candidate)] += 1

    def _rank(self, candidate: CandidateCut) -> tuple[object, ...]:
        """Put the kinds that were hit first, and then the untried, the nearest and the smallest cuts."""
        kind = _kind(candidate)
        new_models = len(candidate.cut.models - self.models_hit)
        cost_of_a_model = (_OVERHEAD_ELEMENTS + candidate.cut.elements) / new_models
        if kind in self._hit_kinds:
            return 0, cost_of_a_model
        return 1, self._misses_by_kind[kind], candidate.distance, cost_of_a_model


def in_turns(searches: Sequence[FindingSearch]) -> Iterator[tuple[FindingSearch, CandidateCut]]:
    """Give each search one run in every round, so that a sweep which is cut short has still tried them all.

    The caller must `note` each candidate before it takes the next.
    """
    while searches:
        turns = [(search, candidate) for search in searches if (candidate := search.next_candidate())]
        yield from sorted(turns, key=lambda turn: turn[1].distance)
        searches = [search for search, _ in turns]


def _kind(candidate: CandidateCut) -> tuple[str, str]:
    return candidate.cut.kind, candidate.flow
