"""Wins back lost accuracy in the quantizer's simulation, and then gives up whatever was not needed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from suite.records.recipe import Recipe
from suite.records.result import EXACT_DB
from suite.tune.moves import Move, together
from suite.tune.scores import Score, TuneAttempt, noise_power

# A move must gain this much to be kept. A free move changes every layer, and must gain more.
_GAIN_DB = 0.5
_FREE_GAIN_DB = 1.0
# This much is clear progress.
LARGE_GAIN_DB = 3.0
# A large loss hides what the free moves gain, so they are tried again once the level has risen by this much.
_FREE_RETRY_DB = 10.0
# A batch of moves aims this far above the bar, or this far above the present SQNR if the distance is unknown.
_AIM_PAST_THE_BAR_DB = 1.0
_BLIND_STEP_DB = 6.0
# Free moves are made until a bar that counts answers has this much headroom. No speed is given up for that.
_WANTED_HEADROOM_DB = 9.0
# Taking bits away may not bring the headroom down to less than this. The backend adds an error of its own.
KEPT_HEADROOM_DB = 3.0
# Each saving that is tried costs a simulation. Up to this many entries are each left out alone, and a list of
# savings that fails is halved this many times.
_FEW_ENTRIES = 4
_MOST_HALVINGS = 2


class AccuracyMoves(Protocol):
    """Proposes the moves that trade accuracy against speed. Any method may raise OutOfTime."""

    def free_moves(self) -> Iterable[Move]:
        """Return the moves that may gain accuracy with no more bits."""

    def may_help(self, move: Move, attempt: TuneAttempt) -> bool:
        """Tell whether a free move addresses a loss that this attempt may have."""

    def moves_for_accuracy(self, attempt: TuneAttempt, gain_db: float) -> tuple[Sequence[Move], int]:
        """Return the moves that buy accuracy, the best buy first, and how many of them this gain takes."""

    def narrowings(self, recipe: Recipe) -> Sequence[Move]:
        """Return the moves that each give one entry fewer bits."""

    def removals_of_bits(self, recipe: Recipe) -> Sequence[Move]:
        """Return the moves that each take out one entry that buys accuracy."""

    def removals_of_free_moves(self, recipe: Recipe) -> Sequence[Move]:
        """Return the moves that each undo one free move."""


@dataclass(frozen=True, kw_only=True)
class AccuracyGoal:
    """What a simulation must reach, apart from being right."""

    least_db: float = -EXACT_DB
    # The headroom that a bar which counts answers must have, where that is known.
    least_headroom_db: float = 0.0
    # Free moves are made up to this level too, where no headroom is known. No speed is given up for it.
    wanted_db: float = -EXACT_DB
    # Whether the searched answers are too few to show that new ones will meet a bar which counts them.
    has_few_answers: bool = False

    def is_met(self, score: Score) -> bool:
        has_headroom = score.headroom_db is None or score.headroom_db >= self.least_headroom_db
        return score.is_right and score.level_db >= self.least_db and has_headroom

    def is_met_safely(self, score: Score) -> bool:
        if score.headroom_db is not None:
            return self.is_met(score) and score.headroom_db >= _WANTED_HEADROOM_DB
        return self.is_met(score) and score.level_db >= self.wanted_db

    def allows_saving(self, after: Score, before: Score) -> bool:
        """Tell whether a recipe that has lost some of its bits is still accurate enough."""
        if after.headroom_db is None or before.headroom_db is None:
            return self.is_met(after)
        return self.is_met(after) and after.headroom_db >= min(KEPT_HEADROOM_DB, before.headroom_db)

    def spare_db(self, score: Score) -> float:
        """Return how much a simulation's error could grow and still meet the goal. A miss is negative."""
        margins = [score.level_db - self.least_db]
        if score.margin_db is not None:
            margins.append(score.margin_db)
        if score.headroom_db is not None:
            margins.append(score.headroom_db - max(self.least_headroom_db, KEPT_HEADROOM_DB))
        return min(margins)

    def shortfall_db(self, score: Score) -> float:
        """Return how much a simulation that does not meet the goal should gain."""
        shortfall = -self.spare_db(score)
        if shortfall > 0:
            return shortfall + _AIM_PAST_THE_BAR_DB
        # A run that has its headroom, and still misses, has had bad luck with a few near ties.
        is_unlucky = score.headroom_db is not None and score.answers_lacking > 0
        return LARGE_GAIN_DB if is_unlucky else _BLIND_STEP_DB


class AccuracySearch:
    """Changes a recipe until its simulation meets a goal."""

    def __init__(
        self, moves: AccuracyMoves, simulate: Callable[[Recipe, str], TuneAttempt], goal: AccuracyGoal
    ) -> None:
        """`simulate` scores a recipe, and is given the words that name the run for the user."""
        self._moves = moves
        self._simulate = simulate
        self._goal = goal

    def with_enough_accuracy(self, best: TuneAttempt) -> TuneAttempt:
        """Make free moves, and then costly ones, until the simulation meets the goal or gains no more."""
        if self._goal.has_few_answers and self._goal.is_met_safely(best.score):
            return self._with_the_usual_move(best)
        least_batch = 1
        free_moves_tried_at = None
        # The right attempts on the way, which have ever more bits.
        right_attempts = []
        while not self._goal.is_met_safely(best.score):
            before = best
            if free_moves_tried_at is None or best.score.level_db > free_moves_tried_at + _FREE_RETRY_DB:
                best = self._with_free_moves(best)
                free_moves_tried_at = best.score.level_db
            if best.score.is_right:
                right_attempts.append(best)
            if not self._goal.is_met(best.score):
                best, least_batch = self._with_costly_moves(best, least_batch)
            if best is before:
                break
        if self._goal.is_met(best.score) or best.score.headroom_db is None:
            return best
        # The bits that were added for a headroom which is out of reach are kept only if they won some of it.
        return max(right_attempts, key=lambda attempt: attempt.score.headroom_db or 0.0, default=best)

    def with_16_bits(self, best: TuneAttempt) -> TuneAttempt:
        """Give fewer bits to every entry that can do with those."""
        return self._with_savings(best, self._moves.narrowings(best.recipe))

    def pruned(self, best: TuneAttempt) -> TuneAttempt:
        """Take out each change without which the goal is still met, starting with the costliest."""
        removals = sorted(self._moves.removals_of_bits(best.recipe), key=lambda move: move.cost)
        if len(removals) > _FEW_ENTRIES:
            best = self._with_savings(best, self._affordable(removals, best.score))
        else:
            for move in removals:
                best = self._with_savings(best, [move])
        for move in self._moves.removals_of_free_moves(best.recipe):
            tried = self._simulate(move.apply(best.recipe), move.name)
            loses_little = tried.score.level_db >= best.score.level_db - _FREE_GAIN_DB
            # Under a bar that counts answers, accuracy that costs no speed is kept for new samples' sake.
            can_spare_it = tried.score.headroom_db is None and self._goal.is_met_safely(tried.score)
            if can_spare_it or (self._goal.is_met(tried.score) and loses_little):
                best = tried
            elif not tried.score.was_refused and _sentence_start(move) not in best.recipe.reason:
                best = replace(best, recipe=best.recipe.with_reason(_change_in_words(move, best, tried)))
        return best

    def _affordable(self, removals: Sequence[Move], score: Score) -> list[Move]:
        """Choose, in order, the removals whose errors together should fit into what a score has to spare."""
        spare_noise = noise_power(score.level_db - self._goal.spare_db(score)) - noise_power(score.level_db)
        chosen = []
        for move in removals:
            noise = 0.0 if move.effect_db is None else noise_power(move.effect_db)
            if noise <= spare_noise:
                chosen.append(move)
                spare_noise -= noise
        return chosen

    def _with_the_usual_move(self, best: TuneAttempt) -> TuneAttempt:
        """Make the free move that most models need, if it gains, since a few answers may all be easy ones."""
        for move in self._moves.free_moves():
            recipe = move.apply(best.recipe)
            if move.is_usually_needed and recipe != best.recipe:
                tried = self._simulate(recipe, move.name)
                if self._goal.is_met(tried.score) and tried.score.gains_on(best.score, _FREE_GAIN_DB):
                    return tried
        return best

    def _with_free_moves(self, best: TuneAttempt) -> TuneAttempt:
        """Keep each free move that gains, and one that may gain later unless it does harm."""
        for move in self._moves.free_moves():
            recipe = move.apply(best.recipe)
            if self._goal.is_met_safely(best.score) or recipe == best.recipe:
                continue
            if not self._moves.may_help(move, best):
                continue
            tried = self._simulate(recipe, move.name)
            if tried.score.gains_on(best.score, _gain_to_keep_db(move, tried.score, best.score)):
                best = tried
        return best

    def _with_costly_moves(self, best: TuneAttempt, least_batch: int) -> tuple[TuneAttempt, int]:
        """Make the best buys together. Return the better attempt, and the least size of the next batch.

        Several equal losses hide one another, so the batch doubles for as long as it gains little.
        """
        moves, planned = self._moves.moves_for_accuracy(best, self._goal.shortfall_db(best.score))
        if not moves:
            return best, least_batch
        batch_size = max(planned, least_batch)
        while True:
            batch = together(moves[:batch_size])
            tried = self._simulate(batch.apply(best.recipe), batch.name)
            if tried.score.was_refused and len(moves[:batch_size]) > 1:
                # The batch has left nothing quantized, and its better half may be enough.
                batch_size = len(moves[:batch_size]) // 2
                moves = moves[:batch_size]
                continue
            if tried.score.gains_on(best.score, LARGE_GAIN_DB):
                return tried, least_batch
            took_every_move = batch_size >= len(moves)
            gains_at_all = tried.score.level_db > best.score.level_db
            if tried.score.gains_on(best.score, _GAIN_DB) or (took_every_move and gains_at_all):
                return tried, 2 * batch_size
            if took_every_move:
                return best, least_batch
            batch_size *= 2

    def _with_savings(
        self, best: TuneAttempt, savings: Sequence[Move], halvings: int = _MOST_HALVINGS
    ) -> TuneAttempt:
        """Make all of these moves if the goal is then still met, and otherwise try each half of them."""
        if not savings:
            return best
        saving = together(savings)
        tried = self._simulate(saving.apply(best.recipe), saving.name)
        if self._goal.allows_saving(tried.score, best.score):
            return tried
        if len(savings) > 1 and halvings:
            middle = len(savings) // 2
            for half in (savings[:middle], savings[middle:]):
                best = self._with_savings(best, half, halvings - 1)
        return best


def _gain_to_keep_db(free_move: Move, after: Score, before: Score) -> float:
    """Return the least gain in SQNR for which a free move is kept."""
    if free_move.may_gain_later:
        return -_FREE_GAIN_DB
    # Clipping can raise the SQNR, above all the worst sample's, while it changes more answers.
    return LARGE_GAIN_DB if after.has_less_headroom_than(before) else _FREE_GAIN_DB


def _sentence_start(move: Move) -> str:
    return f"{move.name[0].upper()}{move.name[1:]}, the simulation goes"


def _change_in_words(move: Move, before: TuneAttempt, after: TuneAttempt) -> str:
    return f"{_sentence_start(move)} from {before.score.level_db:.1f} dB to {after.score.level_db:.1f} dB."
