"""Searches for a pair's recipe on some of its samples, and again on more of them if those were too few."""

import hashlib
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from suite.core.files import write_whole
from suite.explain.layers import Layer
from suite.probes.outcome import ProbeResult
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.precision import Precision
from suite.records.recipe import Recipe
from suite.records.result import EXACT_DB, Result, Stage
from suite.report.text import plural
from suite.tune.bench import PairBench
from suite.tune.samples import split_samples
from suite.tune.scores import TuneAttempt
from suite.tune.search import Search
from suite.tune.verdict import LIMIT_OPTIONS

# With no --require, a simulation below this would be checked too coarsely to be called right.
_SOUND_DB = 20.0


class Tuner:
    """Tunes one pair within a budget of seconds, and reports its progress to `say`."""

    def __init__(
        self,
        prober: Prober,
        target: Target,
        first_run: ProbeResult,
        budget: float,
        say: Callable[[str], None],
    ) -> None:
        """`first_run` is the pair's run on all of its samples, which is not scored if some are held back."""
        self.prober = prober
        self.say = say
        # The pair as the user gave it, with all of its samples.
        self.whole = target
        self._first_run = first_run
        self._deadline = time.monotonic() + budget
        self._start = Recipe.load(target.settings.recipe) if target.settings.recipe else Recipe()
        self._activation_bits = _bits_of_the_flows_quantizer(first_run.result)
        self.split = split_samples(target.identity, quantizes=self._activation_bits is not None)
        self.out_of_time = False
        # The model's nodes, if the search has had to list them.
        self.layers: Sequence[Layer] = ()

    def run(self) -> TuneAttempt:
        """Return the best attempt on the searched samples. `split` then says which are still held back."""
        best = self._search()
        if best.is_right_on_backend and self.split.spare and self._misses_spare_samples(best.recipe):
            self.say("It misses there, so the search takes those samples too, and starts again")
            self.split = self.split.with_spare_searched()
            best = self._search()
        return best

    def target(self, recipe: Recipe, calls: Sequence[int] | None = None) -> Target:
        """Return the pair with this recipe, judged on the searched samples unless `calls` names others."""
        # The file's path is part of the key of every cached run, so it is named for what it builds.
        text = recipe.without_notes().to_toml()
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

    def _search(self) -> TuneAttempt:
        """Search from the user's recipe, on the samples that are not held back now."""
        first_run = self._first_run
        if self.split.held_back:
            searched = plural(len(self.split.searched), "sample")
            self.say(f"Searching on {searched}, with {len(self.split.held_back)} held back")
            first_run = self.prober.probe(self.target(self._start), None)
        bench = PairBench(self.prober, self.target, self._activation_bits, self._deadline, self.say)
        least_db = -EXACT_DB if self.whole.settings.accuracy_bars else _SOUND_DB
        search = Search(bench, bench.start_from(self._start, first_run), least_db)
        best = search.run()
        self.out_of_time = self.out_of_time or search.out_of_time
        self.layers = bench.layers or self.layers
        return best

    def _misses_spare_samples(self, recipe: Recipe) -> bool:
        self.say(f"Checking it on {plural(len(self.split.spare), 'held-back sample')}")
        status = self.prober.probe(self.target(recipe, self.split.spare), None).result.status
        return not status.is_right and status not in LIMIT_OPTIONS


def _bits_of_the_flows_quantizer(result: Result) -> int | None:
    """Return the bits that the flow gives activations, or None if it is in float or the model came so."""
    came_quantized = result.quantized and Stage.QUANTIZE not in result.stage_seconds
    return None if came_quantized else Precision.named(result.precision).activation_bits
