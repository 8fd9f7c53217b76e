"""Searches for a pair's recipe on some of its samples, and again on more of them if those were too few."""

import hashlib
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from suite.core.errors import OutOfTime
from suite.core.files import write_whole
from suite.flows import flow_named
from suite.flows.base import precision_of
from suite.probes.outcome import ProbeResult
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.answers import COUNTING_BARS, allows_a_miss, has_many_samples
from suite.records.identity import ExportedIdentity
from suite.records.recipe import Recipe
from suite.records.result import Stage
from suite.report.text import plural
from suite.tune.accuracy import KEPT_HEADROOM_DB, AccuracyGoal
from suite.tune.bench import PairBench
from suite.tune.generation_bench import GenerationBench
from suite.tune.graphs import divided_at, graph_targets, identity_by_prompt
from suite.tune.samples import split_samples
from suite.tune.scores import SOUND_DB, TuneAttempt
from suite.tune.search import Search
from suite.tune.verdict import LIMIT_OPTIONS

# Building the model and judging it take about this many runs, and `build.py` starts an interpreter too.
_RUNS_TO_DELIVER = 1.5
_START_UP_SECONDS = 20.0
# Where the searched samples are too few for a bar to allow even one miss, they must also meet it with
# twice the error. New samples hold nearer ties than a few searched ones do.
_HEADROOM_FOR_FEW_ANSWERS_DB = 6.0
# A run that ends at one of these stages has not seen any judged sample.
_BEFORE_RUNNING = (Stage.EXPORT, Stage.QUANTIZE, Stage.LOWER, Stage.SERIALIZE, Stage.LOAD)


class Tuner:
    """Tunes one pair within its prober's budget."""

    def __init__(
        self,
        prober: Prober,
        target: Target,
        first_run: ProbeResult,
        on_best: Callable[[Recipe], None] = lambda _: None,
    ) -> None:
        """`first_run` is the pair's run on all of its samples. `on_best` takes the best recipe so far."""
        self.prober = prober
        self.say = prober.budget.say
        # The pair as the user gave it, with all of its samples.
        self.whole = target
        self.first_run = first_run
        recipe = Recipe.load(target.settings.recipe) if target.settings.recipe else Recipe()
        # With --method, the entries for other graphs take no part in the search, and are only written again.
        self.users_recipe, self.for_other_graphs = divided_at(target.settings.method, recipe)
        # For a model that generates, unless --method chose one graph: the pair of each graph, by its name.
        self.graphs = graph_targets(target, prober)
        # This has the samples that `split` divides.
        self.identity = identity_by_prompt(target.identity) if self.graphs else target.identity
        self._on_best = on_best
        self._activation_bits = _bits_of_the_flows_quantizer(target)
        self.split = split_samples(self.identity, quantizes=self.quantizes)
        self.out_of_time = False
        # The best attempt's own run on the searched samples.
        self.best_run: ProbeResult | None = None

    @property
    def quantizes(self) -> bool:
        return self._activation_bits is not None

    def run(self) -> TuneAttempt | None:
        """Return the best attempt on the searched samples. `split` then says which are still held back."""
        best = self._search(self.users_recipe)
        if best and self.quantizes:
            # The simulation shows most misses, and far sooner than the model that is built would.
            return self.after_checking_spare_samples(best, simulated=True) or best
        return best

    def after_checking_spare_samples(self, best: TuneAttempt, *, simulated: bool) -> TuneAttempt | None:
        """If a right recipe misses on the spare samples, search on those too, and return the new best."""
        if not (best.is_right_on_backend and self.split.spare):
            return None
        where = "in the simulation" if simulated else "on the backend"
        with suppress(OutOfTime), self.prober.budget.keeping_back(self._seconds_to_deliver):
            self.say(f"Checking it on {plural(len(self.split.spare), 'held-back sample')}, {where}")
            spare = self.target(best.recipe, self.split.spare)
            status = self.prober.probe(spare, None, simulate=simulated).result.status
            if not status.is_right and status not in LIMIT_OPTIONS:
                self.say("It misses there, so the search takes those samples too, and goes on")
                self.split = self.split.with_spare_searched()
        if self.split.spare:
            return None
        # With no time for even one attempt, the recipe stays the best, but is no longer known to be right.
        return self._search(best.recipe) or replace(best, simulated=True)

    def target(self, recipe: Recipe, calls: Sequence[int] | None = None) -> Target:
        """Return the pair with this recipe, judged on the searched samples unless `calls` names others."""
        # The file's path is part of the key of every cached run, so it is named for what it builds.
        text = _without_reasons(recipe).to_toml()
        file = self.prober.cache.folder / f"recipe-{hashlib.sha256(text.encode()).hexdigest()[:16]}.toml"
        write_whole(file, text)
        target = replace(self.whole, settings=replace(self.whole.settings, recipe=str(file)))
        if not self.split.held_back:
            return target
        searched = self.split.searched
        has_calibration = self.whole.identity.calibration_samples is not None
        return replace(
            target, calls=calls or searched, calibration_calls=None if has_calibration else searched
        )

    def _search(self, start: Recipe) -> TuneAttempt | None:
        """Search from a recipe, on the samples that are not held back now."""
        if self.split.held_back:
            searched = plural(len(self.split.searched), "sample")
            self.say(f"Searching on {searched}, with {len(self.split.held_back)} held back")
        arguments = (self.prober, self.target, self._activation_bits, self.users_recipe, self.first_run)
        bench = GenerationBench(*arguments, self.graphs) if self.graphs else PairBench(*arguments)
        if self._first_run_speaks_for_the_search():
            bench.note_run(self.users_recipe, self.first_run)
        search = Search(bench, start, self._goal(), self._on_best)
        with self.prober.budget.keeping_back(self._seconds_to_deliver):
            best = search.run()
        self.out_of_time = self.out_of_time or search.out_of_time
        self.best_run = bench.run_of(best) if best else None
        return best

    def _goal(self) -> AccuracyGoal:
        bars = self.whole.settings.accuracy_bars
        if not bars:
            # A simulation below this would be checked too coarsely to be called right.
            return AccuracyGoal(least_db=SOUND_DB)
        if bars.keys().isdisjoint(COUNTING_BARS):
            return AccuracyGoal()
        if has_many_samples(len(self.split.searched), bars):
            # A recipe that only just meets the bar here would miss it on every other set of new samples.
            return AccuracyGoal(wanted_db=SOUND_DB, least_headroom_db=KEPT_HEADROOM_DB)
        # A few samples may all meet a bar that counts answers by luck, however noisy the outputs are.
        allows_no_miss = not allows_a_miss(max(self._searched_answers, 1), bars)
        return AccuracyGoal(
            wanted_db=SOUND_DB,
            least_headroom_db=_HEADROOM_FOR_FEW_ANSWERS_DB if allows_no_miss else 0.0,
            has_few_answers=allows_no_miss,
        )

    @property
    def _searched_answers(self) -> float:
        """How many answers the search compares. A sample has several if the task compares tokens or pairs."""
        result, searched = self.first_run.result, len(self.split.searched)
        if result.task and result.task.compared and result.calls:
            return result.task.compared * searched / result.calls
        # `top1` counts each row of the first output.
        return searched * (
            math.prod(result.outputs[0].shape[:-1]) if result.outputs and not result.task else 1
        )

    def _first_run_speaks_for_the_search(self) -> bool:
        """Tell whether a run on the searched samples alone would end as the run on all of them did."""
        result, split = self.first_run.result, self.split
        if split.held_back and split.calibrates_on_inputs:
            return False
        if result.stage in _BEFORE_RUNNING and not result.outputs:
            return True
        bars = self.whole.settings.accuracy_bars
        has_same_bars = bars.items() <= result.require.items()
        return has_same_bars and (result.status.is_right or not split.held_back)

    def _seconds_to_deliver(self) -> float:
        return _RUNS_TO_DELIVER * self.prober.budget.longest_step + _START_UP_SECONDS


def _without_reasons(recipe: Recipe) -> Recipe:
    """Keep each entry's purpose, without which the pair would refuse an entry that changes nothing."""
    layers = [replace(entry, reason="") for entry in recipe.layers]
    rewrites = [replace(entry, reason="") for entry in recipe.rewrites]
    return replace(recipe, reason="", layers=layers, rewrites=rewrites)


def _bits_of_the_flows_quantizer(target: Target) -> int | None:
    """Return the bits that the flow gives activations, or None if it is in float or the model came so."""
    came_quantized = isinstance(target.identity, ExportedIdentity) and target.identity.came_quantized
    return None if came_quantized else precision_of(flow_named(target.flow)).activation_bits
