"""Searches for the cheapest recipe that gives a right result: on the simulation, then on the backend."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from suite.core.files import write_whole
from suite.explain.explainer import Explainer, has_backend_fault
from suite.explain.layers import Analysis, Cause, Culprit, Layer
from suite.flows.base import activation_bits
from suite.probes.prober import OutOfTime, Prober, ProbeResult, Target
from suite.records.recipe import Placement, Recipe, RecipeEntry
from suite.records.result import EXACT_DB, Stage
from suite.report.text import plural
from suite.tune.samples import split_samples
from suite.tune.verdict import LIMIT_OPTIONS

# With no --require, a simulation below this would be checked too coarsely to be called right.
_SOUND_DB = 20.0
# A move must gain this much to be kept.
_GAIN_DB = 0.5
_ROUNDS = 12


@dataclass(frozen=True)
class TuneAttempt:
    recipe: Recipe
    seen: ProbeResult
    simulated: bool

    @property
    def level(self) -> float:
        result = self.seen.result
        return result.metrics.get("sqnr", -EXACT_DB if result.status.fails else result.sqnr_db or 0.0)

    @property
    def is_right(self) -> bool:
        return self.seen.result.status.is_right

    @property
    def cost(self) -> tuple[int, int]:
        return sum(self.seen.result.fallback_ops.values()), self.seen.result.partitions


class Search:
    def __init__(
        self, prober: Prober, target: Target, seen: ProbeResult, budget: float, say: Callable[[str], None]
    ) -> None:
        """`seen` is the pair's run on all of its samples, which is not used if some are held back."""
        self.prober, self.say, self.whole = prober, say, target
        self._explainer, self._deadline = Explainer(prober, say), time.monotonic() + budget
        self._start = Recipe.load(target.settings.recipe) if target.settings.recipe else Recipe()
        self._first_run = seen
        result = seen.result
        came_quantized = result.quantized and Stage.QUANTIZE not in result.stage_seconds
        self._bits = None if came_quantized else activation_bits(result.precision)
        self.split = split_samples(target.identity, quantizes=bool(self._bits))
        self.out_of_time = False
        self.layers: Sequence[Layer] = ()

    def run(self) -> TuneAttempt:
        """Return the best attempt on the searched samples. `split` then says which are still held back."""
        best = self._best_attempt()
        if best.is_right and not best.simulated and self.split.spare and self._misses_spare_samples(best):
            self.say("It misses there, so the search takes those samples too, and starts again")
            self.split = self.split.with_spare_searched()
            best = self._best_attempt()
        return best

    def target(self, recipe: Recipe, calls: Sequence[int] | None = None) -> Target:
        """Return the pair with this recipe, judged on the searched samples unless `calls` names others."""
        text = replace(
            recipe, reason="", layers=[replace(entry, reason="") for entry in recipe.layers]
        ).to_toml()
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

    def _best_attempt(self) -> TuneAttempt:
        """Search from the start. An attempt that is right on the backend wins, and else the nearest one."""
        first_run = self._first_run
        if self.split.held_back:
            searched, held_back = plural(len(self.split.searched), "sample"), len(self.split.held_back)
            self.say(f"Searching on {searched}, with {held_back} held back")
            first_run = self.prober.probe(self.target(self._start), None)
        self._attempts = [TuneAttempt(self._start, first_run, False)]
        self._least_db = -EXACT_DB if self.whole.settings.require else _SOUND_DB
        try:
            self._search(self._attempts[0])
        except OutOfTime:
            self.out_of_time = True
        if right := [attempt for attempt in self._attempts if attempt.is_right and not attempt.simulated]:
            return min(right, key=lambda attempt: attempt.cost)
        return max(
            self._attempts,
            key=lambda attempt: (attempt.is_right, round(attempt.level), not attempt.simulated),
        )

    def _misses_spare_samples(self, best: TuneAttempt) -> bool:
        self.say(f"Checking it on {plural(len(self.split.spare), 'held-back sample')}")
        checked = self.prober.probe(self.target(best.recipe, self.split.spare), None)
        return not checked.result.status.is_right and checked.result.status not in LIMIT_OPTIONS

    def _search(self, attempt: TuneAttempt) -> None:
        for _ in range(_ROUNDS):
            if attempt.is_right:
                return
            recipe = roomy = attempt.recipe
            if self._bits and not self._is_sound(simulated := self._try(recipe, "as it is", True)):
                roomy = self._raise_accuracy(simulated).recipe
                recipe = self._cheapened(roomy)
            if recipe != attempt.recipe:
                attempt = self._try(recipe, "on the backend", False)
                if recipe != roomy and (
                    has_backend_fault(attempt.seen.result) or attempt.cost > self._attempts[0].cost
                ):
                    # Sixteen bits beside eight need conversions, which HTP may refuse.
                    other = self._try(roomy, "on the backend, with float for 16 bits", False)
                    attempt = other if other.is_right else attempt
            if not attempt.is_right and not (attempt := self._after_a_miss(attempt)):  # type: ignore[assignment]
                return

    def _after_a_miss(self, attempt: TuneAttempt) -> TuneAttempt | None:
        """What to go on from, or None where nothing is left to try."""
        result = attempt.seen.result
        if not self._bits or has_backend_fault(result):
            return self._avoid_fault(attempt)
        simulated = self._try(attempt.recipe, "as it is", True)
        if not self._is_sound(simulated):
            return None
        # The backend adds error of its own, so the simulation needs a margin.
        self._least_db = simulated.level + 3.0
        return attempt

    def _try(self, recipe: Recipe, what: str, simulated: bool) -> TuneAttempt:
        target, known = self.target(recipe), len(self._attempts)
        seen = self.prober.probe(target, None, simulate=simulated, within=self._left)
        attempt = TuneAttempt(recipe, seen, simulated)
        if all(each.seen != seen for each in self._attempts):
            self._attempts.append(attempt)
            figures = (
                ", ".join(f"{name} {value:.4g}" for name, value in seen.result.metrics.items())
                or seen.result.message
            )
            self.say(
                f"{known}. {'Simulated' if simulated else 'Ran'} {what}: {seen.result.status}, {figures}"
            )
        return attempt

    @property
    def _left(self) -> float:
        return self._deadline - time.monotonic()

    def _is_sound(self, simulated: TuneAttempt) -> bool:
        """A simulation that fails outright is the toolchain's fault, which more bits do not mend."""
        return has_backend_fault(simulated.seen.result) or (
            simulated.is_right and simulated.level >= self._least_db
        )

    def _analyse(self, attempt: TuneAttempt) -> Analysis:
        self.say("Finding the nodes that lose most")
        on_backend = not attempt.simulated and bool(attempt.seen.result.outputs)
        target = self.target(attempt.recipe)
        analysis = self._explainer.analyse(
            target, attempt.seen.result, on_backend=on_backend, within=self._left
        )
        self.layers = analysis.layers or self.layers
        return analysis

    def _raise_accuracy(self, best: TuneAttempt) -> TuneAttempt:
        """Greedily. Moves that cost no bits come first. The count of culprits doubles while it stalls."""
        count, free_tried_at = 1, -EXACT_DB
        while not self._is_sound(best):
            before = best
            if best.level > free_tried_at + 10:
                free_tried_at = best.level
                best = self._with_free_moves(best)
                if self._is_sound(best):
                    break
            raised = {name for entry in best.recipe.layers for name in entry.nodes}
            culprits = [each for each in self._analyse(best).culprits if not raised.issuperset(each.reach)]
            while culprits:
                entries = [
                    _entry(each, "float", [name for name in each.reach if name not in raised])
                    for each in culprits[:count]
                ]
                added = len({name for each in entries for name in each.nodes})
                what = f"with {plural(added, 'more node')} in float, from {culprits[0].nodes[0]}"
                tried = self._try(replace(best.recipe, layers=[*best.recipe.layers, *entries]), what, True)
                slow = not _gains(tried, best, 3.0)
                if _gains(tried, best, _GAIN_DB) or (count >= len(culprits) and tried.level > best.level):
                    best, count = tried, count * (1 + slow)
                    break
                if count >= len(culprits):
                    break
                count *= 2
            if best is before:
                break
        return best

    def _with_free_moves(self, best: TuneAttempt) -> TuneAttempt:
        for what, change in (
            ("per-channel weights", {"per_channel": True}),
            ("histogram calibration", {"calibration": "histogram"}),
        ):
            if self._is_sound(best) or (recipe := replace(best.recipe, **change)) == best.recipe:
                continue
            tried = self._try(recipe, f"with {what}", True)
            if _gains(tried, best, 2 * _GAIN_DB):
                gain = f"With {what} it goes from {best.level:.1f} dB to {tried.level:.1f} dB."
                best = replace(tried, recipe=replace(recipe, reason=f"{recipe.reason} {gain}".strip()))
        return best

    def _cheapened(self, recipe: Recipe) -> Recipe:
        """Without what a later move made needless, and with 16 bits where they do as well as float."""
        if not self._is_sound(self._try(recipe, "as it is", True)):
            return recipe
        for entry in [
            each for each in recipe.layers if each.precision == "float" and each.reason.startswith(_LOSS)
        ]:
            others = [each for each in recipe.layers if each is not entry]
            options = [(f"without {entry.nodes[0]}", others)] * (entry is not recipe.layers[-1])
            if self._bits == 8:
                narrowed = [
                    replace(each, precision="16") if each is entry else each for each in recipe.layers
                ]
                options.append((f"with 16 bits from {entry.nodes[0]}", narrowed))
            for what, layers in options:
                tried = self._try(replace(recipe, layers=layers), what, True)
                if self._is_sound(tried) and not tried.seen.result.status.fails:
                    recipe = tried.recipe
                    break
        return recipe

    def _avoid_fault(self, attempt: TuneAttempt) -> TuneAttempt | None:
        """The first move that mends the run, or else that changes how it fails."""
        analysis, recipe = self._analyse(attempt), attempt.recipe
        moved = {name for entry in recipe.layers if entry.reason.startswith(_FAULT) for name in entry.nodes}
        culprit = None
        if has_backend_fault(attempt.seen.result):
            culprit = self._explainer.fault(
                self.target(recipe), attempt.seen, analysis, self._left / 2, moved
            )
        culprit = culprit or next(
            (each for each in analysis.culprits if not moved.issuperset(each.nodes)), None
        )
        progress = None
        for entry in self._ways_round(culprit) if culprit else ():
            where = "on the CPU" if entry.precision == "cpu" else "in float"
            what = f"with {', '.join(entry.nodes[:3])} {where}"
            tried = self._try(replace(recipe, layers=[*recipe.layers, entry]), what, False)
            if tried.is_right:
                return tried
            other_fault = not attempt.seen.result.outputs and not tried.seen.symptom.same_way(
                attempt.seen.symptom
            )
            if (_gains(tried, attempt, 3.0) or other_fault) and (
                not progress or tried.level > progress.level + 3
            ):
                progress = tried
            # The same fault may be in each of the model's repeated blocks.
            progress = progress or (
                tried
                if culprit
                and culprit.reproduced
                and list(entry.nodes) == list(culprit.nodes)
                and entry.precision == "cpu"
                else None
            )
        return progress

    def _ways_round(self, culprit: Culprit) -> Iterator[RecipeEntry]:
        """Those that keep most on HTP come first."""
        if culprit.cause is not Cause.BACKEND:
            yield _entry(culprit, "cpu", culprit.reach)
            return
        if self._bits:
            yield _entry(culprit, "float", culprit.reach)
        for name in culprit.nodes[:4] if len(culprit.nodes) > 1 else ():
            yield _entry(culprit, "cpu", [name])
        yield _entry(culprit, "cpu", culprit.nodes)
        if len(culprit.reach) > len(culprit.nodes):
            yield _entry(culprit, "cpu", culprit.reach)


# How the reasons of the search's own entries begin.
_LOSS, _FAULT = "The loss starts at", "The toolchain's fault is at"


def _entry(culprit: Culprit, precision: Placement, nodes: Sequence[str]) -> RecipeEntry:
    start = nodes[0] if culprit.cause is Cause.BACKEND and len(nodes) == 1 else culprit.nodes[0]
    reason = f"{_FAULT if culprit.cause is Cause.BACKEND else _LOSS} {start}: {culprit.detail}."
    return RecipeEntry(precision=precision, nodes=list(nodes), reason=reason)


def _gains(tried: TuneAttempt, before: TuneAttempt, least: float) -> bool:
    return tried.level >= before.level + least or (tried.is_right and not before.is_right)
