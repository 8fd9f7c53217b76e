"""Searches greedily for a cheap recipe that gives a right result. It knows only moves and scores.

Lost accuracy is won back in the quantizer's simulation, which is quick. The backend then runs the recipe,
and the search works round any fault that shows there.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from suite.probes.outcome import OutOfTime
from suite.records.recipe import Recipe
from suite.records.result import EXACT_DB
from suite.tune.moves import Move, together
from suite.tune.scores import Score, TuneAttempt

_ROUNDS = 12
# A move must gain this much to be kept. A free move changes every layer, and must gain more.
_GAIN_DB = 0.5
_FREE_GAIN_DB = 1.0
# This much is clear progress.
_LARGE_GAIN_DB = 3.0
# A large loss hides what the free moves gain, so they are tried again once the level has risen by this much.
_FREE_RETRY_DB = 10.0
# The backend adds error of its own. Where it misses and its simulation does not, the search aims this higher.
_BACKEND_MARGIN_DB = 3.0


class Bench(Protocol):
    """Scores recipes and proposes moves. Any method may raise OutOfTime."""

    @property
    def quantizes(self) -> bool:
        """Tell whether the flow quantizes the model. If not, there is nothing to simulate."""

    def score(self, recipe: Recipe, label: str, *, simulated: bool) -> Score:
        """Run a recipe, in the simulation or on the backend. `label` names the run for the user."""

    def free_moves(self) -> Iterable[Move]:
        """Return the moves that may gain accuracy at no cost."""

    def moves_for_accuracy(self, attempt: TuneAttempt) -> Sequence[Move]:
        """Return the moves that buy accuracy, starting with the one that should gain most."""

    def savings(self, recipe: Recipe) -> Iterable[Sequence[Move]]:
        """Return groups of moves that make the recipe cheaper. At most one move of each can be made."""

    def ways_round_fault(self, attempt: TuneAttempt) -> Iterable[Move]:
        """Return the moves that may avoid what went wrong on the backend."""


class Search:
    """One search, from one recipe whose score on the backend is known."""

    def __init__(self, bench: Bench, start: TuneAttempt, least_db: float = -EXACT_DB) -> None:
        """A simulation is good enough if it is right, and reaches `least_db`."""
        self._bench = bench
        self._start = start
        self._least_db = least_db
        self._attempts = [start]
        self.out_of_time = False

    def run(self) -> TuneAttempt:
        """Return the fastest attempt that is right on the backend, or else the one that came nearest."""
        try:
            self._improve(self._start)
        except OutOfTime:
            self.out_of_time = True
        if right := [attempt for attempt in self._attempts if attempt.is_right_on_backend]:
            return min(right, key=lambda attempt: attempt.score.slowness)
        return max(self._attempts, key=_nearness)

    def _improve(self, attempt: TuneAttempt) -> None:
        """Make moves until a run on the backend is right, or nothing is left to try."""
        for _ in range(_ROUNDS):
            if self._bench.quantizes and not attempt.score.is_right:
                attempt = self._with_enough_accuracy(attempt)
            if attempt.score.is_right:
                return
            if attempt.score.has_fault or not self._bench.quantizes:
                progress = self._round_the_fault(attempt)
                if progress is None:
                    return
                attempt = progress
            else:
                simulation = self._simulate(attempt.recipe, "as it is")
                if not self._is_enough(simulation):
                    return
                self._least_db = simulation.score.level_db + _BACKEND_MARGIN_DB

    def _with_enough_accuracy(self, attempt: TuneAttempt) -> TuneAttempt:
        """Change the recipe until its simulation is good enough, and return its run on the backend."""
        simulation = self._simulate(attempt.recipe, "as it is")
        if self._is_enough(simulation):
            return attempt
        raised = self._raise_accuracy(simulation)
        cheapened = self._cheapen(raised) if self._is_enough(raised) else raised
        if cheapened.recipe == attempt.recipe:
            return attempt
        on_backend = self._run(cheapened.recipe, "on the backend")
        went_badly = on_backend.score.has_fault or on_backend.score.slowness > self._start.score.slowness
        if went_badly and cheapened.recipe != raised.recipe:
            # Sixteen bits beside eight need conversions, which HTP may refuse.
            without_savings = self._run(raised.recipe, "on the backend, with float for 16 bits")
            if without_savings.score.is_right:
                return without_savings
        return on_backend

    def _raise_accuracy(self, best: TuneAttempt) -> TuneAttempt:
        """Make free moves, and then costly ones, until the simulation is good enough or gains no more."""
        batch_size = 1
        free_moves_tried_at = -EXACT_DB
        while not self._is_enough(best):
            before = best
            if best.score.level_db > free_moves_tried_at + _FREE_RETRY_DB:
                free_moves_tried_at = best.score.level_db
                best = self._make_free_moves(best)
            if not self._is_enough(best):
                best, batch_size = self._make_costly_moves(best, batch_size)
            if best is before:
                break
        return best

    def _make_free_moves(self, best: TuneAttempt) -> TuneAttempt:
        """Keep each free move that gains, and say in the recipe how much it gained."""
        for move in self._bench.free_moves():
            recipe = move.apply(best.recipe)
            if self._is_enough(best) or recipe == best.recipe:
                continue
            tried = self._simulate(recipe, move.name)
            if tried.score.gains_on(best.score, _FREE_GAIN_DB):
                best = replace(tried, recipe=recipe.with_reason(_gain_in_words(move, best, tried)))
        return best

    def _make_costly_moves(self, best: TuneAttempt, batch_size: int) -> tuple[TuneAttempt, int]:
        """Make the likeliest moves together. Return the better attempt, and the size for the next batch.

        Several equal losses hide one another, so the batch doubles for as long as it gains little.
        """
        moves = self._bench.moves_for_accuracy(best)
        if not moves:
            return best, batch_size
        while True:
            batch = together(moves[:batch_size])
            tried = self._simulate(batch.apply(best.recipe), batch.name)
            if tried.score.gains_on(best.score, _LARGE_GAIN_DB):
                return tried, batch_size
            took_every_move = batch_size >= len(moves)
            gains_at_all = tried.score.level_db > best.score.level_db
            if tried.score.gains_on(best.score, _GAIN_DB) or (took_every_move and gains_at_all):
                return tried, 2 * batch_size
            if took_every_move:
                return best, batch_size
            batch_size *= 2

    def _cheapen(self, best: TuneAttempt) -> TuneAttempt:
        """Make the largest saving of each group with which the simulation is still good enough."""
        for alternatives in self._bench.savings(best.recipe):
            for move in _cheapest_first(alternatives):
                tried = self._simulate(move.apply(best.recipe), move.name)
                if self._is_enough(tried) and not tried.score.status.fails:
                    best = tried
                    break
        return best

    def _round_the_fault(self, attempt: TuneAttempt) -> TuneAttempt | None:
        """Return the run of the cheapest move that mends the fault, or else of one that makes progress."""
        progress = None
        for move in _cheapest_first(self._bench.ways_round_fault(attempt)):
            tried = self._run(move.apply(attempt.recipe), move.name)
            score = tried.score
            if score.is_right:
                return tried
            does_better = score.gains_on(attempt.score, _LARGE_GAIN_DB) or score.gets_past(attempt.score)
            if progress is None:
                # The same fault may be in each of the model's repeated blocks, and then no score changes.
                if does_better or move.removes_a_fault:
                    progress = tried
            elif does_better and score.level_db > progress.score.level_db + _LARGE_GAIN_DB:
                progress = tried
        return progress

    def _is_enough(self, simulation: TuneAttempt) -> bool:
        """Tell whether a simulation needs no more bits. They would not mend one that fails outright."""
        score = simulation.score
        return score.has_fault or (score.is_right and score.level_db >= self._least_db)

    def _simulate(self, recipe: Recipe, label: str) -> TuneAttempt:
        return self._attempt(recipe, label, simulated=True)

    def _run(self, recipe: Recipe, label: str) -> TuneAttempt:
        return self._attempt(recipe, label, simulated=False)

    def _attempt(self, recipe: Recipe, label: str, *, simulated: bool) -> TuneAttempt:
        score = self._bench.score(recipe, label, simulated=simulated)
        attempt = TuneAttempt(recipe=recipe, score=score, simulated=simulated)
        self._attempts.append(attempt)
        return attempt


def _cheapest_first(moves: Iterable[Move]) -> list[Move]:
    return sorted(moves, key=lambda move: move.cost)


def _nearness(attempt: TuneAttempt) -> tuple[bool, int, bool]:
    """Return a key that sorts the best attempt last. Of two that are level, the backend's run counts more."""
    return attempt.score.is_right, round(attempt.score.level_db), not attempt.simulated


def _gain_in_words(move: Move, before: TuneAttempt, after: TuneAttempt) -> str:
    opening = move.name[0].upper() + move.name[1:]
    return f"{opening} it goes from {before.score.level_db:.1f} dB to {after.score.level_db:.1f} dB."
