"""Searches greedily for the fastest recipe that is accurate enough. It knows only moves and scores.

A *move* is one change to a recipe, with its cost. An *attempt* is a recipe with the score of one run of it.

Lost accuracy is won back in the quantizer's simulation, which is quick. The backend then runs the recipe,
and the search works round any fault that shows there. Last, it tries what could make the model faster.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from suite.core.errors import OutOfTime
from suite.records.recipe import Recipe
from suite.tune.accuracy import LARGE_GAIN_DB, AccuracyGoal, AccuracyMoves, AccuracySearch
from suite.tune.moves import Move, together
from suite.tune.scores import Score, TuneAttempt

_ROUNDS = 24
# The backend adds error of its own. If it misses and its simulation does not, the goal rises by this much.
_BACKEND_MARGIN_DB = 3.0


class Bench(AccuracyMoves, Protocol):
    """Scores recipes and proposes moves. Any method may raise OutOfTime."""

    @property
    def quantizes(self) -> bool:
        """Tell whether the flow quantizes the model. If not, there is nothing to simulate."""

    def attempt(self, recipe: Recipe, label: str, *, simulated: bool) -> TuneAttempt:
        """Run a recipe, in the simulation or on the backend. `label` names the run for the user.

        The attempt's recipe lacks any entry that turned out to change nothing.
        """

    def adds_cpu_ops(self, attempt: TuneAttempt) -> bool:
        """Tell whether a run on the backend has more ops on the CPU than the user's own run had."""

    def ways_round_fault(self, attempt: TuneAttempt) -> Iterable[Sequence[Move]]:
        """Return groups of moves that may avoid what went wrong on the backend, with the CPU's group last."""

    def moves_onto_htp(self, attempt: TuneAttempt | None) -> Sequence[Move]:
        """Return untried moves for the ops that an attempt leaves on the CPU. None is the user's own run."""

    def moves_for_speed(self, attempt: TuneAttempt) -> Sequence[Move]:
        """Return the moves that may make a right model faster, which only the backend can judge."""


class Search:
    """One search, from one recipe."""

    def __init__(
        self,
        bench: Bench,
        start: Recipe,
        goal: AccuracyGoal,
        on_best: Callable[[Recipe], None] = lambda _: None,
    ) -> None:
        """`on_best` is called with the best recipe so far, after each run."""
        self._bench = bench
        self._start = start
        self._goal = goal
        self._on_best = on_best
        self._attempts: list[TuneAttempt] = []
        # The rewrites for ops on the CPU that failed as one batch. One of them may have spoilt the others.
        self._to_try_alone: list[Move] = []
        self.out_of_time = False

    def run(self) -> TuneAttempt | None:
        """Return the best attempt, or None if there was no time for any."""
        try:
            attempt = self._search_until_right(self._start)
            if attempt.score.is_usable and not attempt.simulated:
                self._make_faster(attempt)
        except OutOfTime:
            self.out_of_time = True
        return self._best()

    def _best(self) -> TuneAttempt | None:
        """Return the usable run on the backend that `Score.demerit` ranks first, or else the nearest attempt.

        A near miss is usable too, so it beats a right run that has more ops on the CPU.
        """
        # Of two attempts that tie, the later one has had more taken out of it.
        attempts = [attempt for attempt in reversed(self._attempts) if not attempt.score.was_refused]
        on_backend = [attempt for attempt in attempts if not attempt.simulated]
        if usable := [attempt for attempt in on_backend if attempt.score.is_usable]:
            return min(usable, key=lambda attempt: attempt.score.demerit)
        # What the backend has run is no longer judged by its simulation.
        ran = [attempt.recipe.without_notes() for attempt in on_backend]
        untried = [attempt for attempt in attempts if attempt.recipe.without_notes() not in ran]
        if promising := [attempt for attempt in untried if self._goal.is_met(attempt.score)]:
            return promising[0]
        return max([*on_backend, *untried], key=lambda attempt: _nearness(attempt.score), default=None)

    def _search_until_right(self, recipe: Recipe) -> TuneAttempt:
        """Make moves until a run on the backend is right, or nothing is left to try."""
        attempt = self._recover_accuracy(self._make_first_attempt(recipe))
        for _ in range(_ROUNDS):
            if attempt.simulated or attempt.score.is_right:
                break
            if attempt.score.has_fault or not self._bench.quantizes:
                next_attempt = self._work_around_fault(attempt)
            else:
                next_attempt = self._raise_goal_and_retry(attempt)
            if next_attempt is None:
                break
            attempt = next_attempt
        return attempt

    def _make_first_attempt(self, recipe: Recipe) -> TuneAttempt:
        """Make the first attempt. It rewrites the ops that the user's run left on the CPU, if it can."""
        simulated = self._bench.quantizes
        if moves := self._bench.moves_onto_htp(None):
            move = together(moves)
            tried = self._attempt(move.apply(recipe), move.name, simulated=simulated)
            breaks_the_quantizer = simulated and tried.score.has_fault
            if not (tried.score.was_refused or breaks_the_quantizer):
                return tried
            if len(moves) > 1:
                self._to_try_alone += moves
        return self._attempt(recipe, "as it is", simulated=simulated)

    def _recover_accuracy(self, attempt: TuneAttempt) -> TuneAttempt:
        """Make a simulation meet the goal at the least cost, and return that recipe's run on the backend.

        A simulation that cannot be made right is returned as it is, since the backend would do no better.
        """
        if not attempt.simulated:
            return attempt
        if attempt.score.has_fault:
            # More bits would not mend a model that the quantizer fails on.
            return self._run(attempt.recipe, "on the backend")
        raised = AccuracySearch(self._bench, self._simulate, self._goal).with_enough_accuracy(attempt)
        if raised.score.is_right and raised.score.headroom_db is not None:
            # The user asked for the bar, and not for its headroom, so the search settles for what it got.
            least_headroom_db = min(self._goal.least_headroom_db, raised.score.headroom_db)
            self._goal = replace(self._goal, least_headroom_db=least_headroom_db)
        if not self._goal.is_met(raised.score):
            return self._run(raised.recipe, "on the backend") if raised.score.is_right else raised
        accuracy = AccuracySearch(self._bench, self._simulate, self._goal)
        narrowed = accuracy.with_16_bits(raised)
        on_backend = self._run(accuracy.pruned(narrowed).recipe, "on the backend")
        has_16_bits = narrowed.recipe != raised.recipe
        if has_16_bits and (on_backend.score.has_fault or self._bench.adds_cpu_ops(on_backend)):
            # Sixteen bits beside eight need conversions, which HTP may refuse.
            in_float = self._run(accuracy.pruned(raised).recipe, "on the backend, with float for 16 bits")
            if in_float.score.is_right:
                return in_float
        return on_backend

    def _raise_goal_and_retry(self, attempt: TuneAttempt) -> TuneAttempt | None:
        """Search the simulation again, for a recipe that loses too much on the backend.

        If its simulation meets the goal, the goal is first raised for the rest of the search. Return None if
        the recipe stays the same.
        """
        simulation = self._simulate(attempt.recipe, "as it is")
        if self._goal.is_met(simulation.score):
            margin_db = max(_BACKEND_MARGIN_DB, -(attempt.score.margin_db or 0.0))
            self._goal = replace(self._goal, least_db=simulation.score.level_db + margin_db)
        improved = self._recover_accuracy(simulation)
        return None if improved.recipe.without_notes() == attempt.recipe.without_notes() else improved

    def _work_around_fault(self, attempt: TuneAttempt) -> TuneAttempt | None:
        """Return the run of the cheapest move that mends the fault, or else of one that makes progress."""
        best_partial = None
        for group in self._bench.ways_round_fault(attempt):
            mended = []
            for move in sorted(group, key=_surest_then_cheapest):
                tried = self._run_move(move, attempt)
                if tried.score.was_refused or tried.recipe == attempt.recipe:
                    continue
                if tried.score.is_right or (tried.score.is_near_miss and not attempt.score.is_near_miss):
                    mended.append(tried)
                    # Otherwise another move of the group may meet the bars on speed too.
                    if not tried.score.is_too_slow:
                        break
                elif not mended and _is_progress(move, tried.score, attempt.score, best_partial):
                    if move.removes_a_fault and not move.cost.cpu_nodes:
                        return tried
                    best_partial = tried
            if mended:
                return min(mended, key=lambda usable: usable.score.demerit)
        return best_partial

    def _make_faster(self, best: TuneAttempt) -> None:
        """Bring more ops back from the CPU, and then take out the workarounds that are not needed."""
        while moves := self._bench.moves_onto_htp(best):
            before, best = best, self._with_fewer_cpu_ops(together(moves), best)
            if best is before and len(moves) > 1:
                self._to_try_alone += moves
        for move in self._to_try_alone:
            best = self._with_fewer_cpu_ops(move, best)
        for move in sorted(self._bench.moves_for_speed(best), key=lambda move: move.cost):
            tried = self._run_move(move, best)
            if tried.score.is_usable and tried.score.demerit <= best.score.demerit:
                best = tried

    def _with_fewer_cpu_ops(self, move: Move, best: TuneAttempt) -> TuneAttempt:
        """Return the run of a move if it is usable and has fewer ops on the CPU, and otherwise `best`."""
        tried = self._run_move(move, best)
        if tried.score.is_usable and tried.score.cpu_ops < best.score.cpu_ops:
            return tried
        # Its recipe would claim to keep ops on HTP that are still on the CPU.
        self._attempts.remove(tried)
        self._on_best(best.recipe)
        return best

    def _run_move(self, move: Move, attempt: TuneAttempt) -> TuneAttempt:
        """Return the run of a move, or of its first substitute that gives outputs."""
        for candidate in (move, *move.substitutes):
            tried = self._run(candidate.apply(attempt.recipe), candidate.name)
            if tried.score.stopped_by is None:
                break
        return tried

    def _simulate(self, recipe: Recipe, label: str) -> TuneAttempt:
        return self._attempt(recipe, label, simulated=True)

    def _run(self, recipe: Recipe, label: str) -> TuneAttempt:
        return self._attempt(recipe, label, simulated=False)

    def _attempt(self, recipe: Recipe, label: str, *, simulated: bool) -> TuneAttempt:
        attempt = self._bench.attempt(recipe, label, simulated=simulated)
        self._attempts.append(attempt)
        if best := self._best():
            self._on_best(best.recipe)
        return attempt


def _surest_then_cheapest(move: Move) -> tuple[object, ...]:
    """Return a key that sorts first the moves that keep most on HTP, and of those the ones known to work."""
    return move.cost.cpu_nodes, not move.removes_a_fault, move.cost


def _is_progress(move: Move, score: Score, before: Score, best_partial: TuneAttempt | None) -> bool:
    """Tell whether a move that leaves the model wrong has still helped, and more than any earlier one."""
    does_better = score.gains_on(before, LARGE_GAIN_DB) or score.gets_past(before)
    if best_partial is None:
        # Another fault may keep the score from changing.
        does_harm = before.stopped_by is None and score.level_db < before.level_db - LARGE_GAIN_DB
        return does_better or (move.removes_a_fault and not does_harm)
    return does_better and score.level_db > best_partial.score.level_db + LARGE_GAIN_DB


def _nearness(score: Score) -> tuple[bool, bool, float, int]:
    """Return a key that sorts last the best of the attempts that are not good enough."""
    return score.is_right, score.stopped_by is None, -score.answers_lacking, round(score.level_db)
