"""Counts which of a framework's passes and op builders the generated graphs have reached."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

# A pass or a builder that this few pairs have reached is still worth steering toward.
_RARE = 3


class Reach:
    """The reach of the graphs into one kind of a framework's code: its passes, or its builders."""

    def __init__(self, offered: Iterable[str] = ()) -> None:
        # The names of all that the framework has, as far as they are known.
        self.offered = set(offered)
        self._pair_counts: Counter[str] = Counter()
        # For each name, the layers of the graphs that reached it.
        self._layers: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, reached: Iterable[str], layers: Sequence[str]) -> None:
        """Count one pair, whose graph had these layers."""
        for name in reached:
            self._pair_counts[name] += 1
            self._layers[name].update(layers)

    def pair_counts(self) -> dict[str, int]:
        """Return how many pairs have reached each name."""
        return dict(sorted(self._pair_counts.items()))

    def not_reached(self) -> list[str]:
        return sorted(self.offered - self._pair_counts.keys())

    def layers_toward_rare(self) -> Iterator[str]:
        """Yield each layer once for every rarely reached name that it may have led to."""
        for name, count in self._pair_counts.items():
            if count <= _RARE:
                yield from self._layers[name]
