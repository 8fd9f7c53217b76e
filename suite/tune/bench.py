"""Gives the search its scores by running a pair, and its moves by asking `explain` what is to blame."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from suite.core.errors import UsageError
from suite.explain.explainer import Explainer, has_backend_fault
from suite.explain.layers import Analysis, Cause
from suite.flows import flow_named
from suite.probes.outcome import ProbeResult
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.cost import PARTITIONS
from suite.records.recipe import Purpose, Recipe, RecipeEntry
from suite.records.result import Result, Status
from suite.report import speed
from suite.report.accuracy import shown_metrics
from suite.report.text import plural
from suite.rewrites import REWRITES
from suite.rewrites.for_speed import FOR_SPEED
from suite.tune import coarse_nodes, free_moves, moves, prices
from suite.tune.moves import Move
from suite.tune.scores import REFUSED, Score, TuneAttempt
from suite.tune.typical import typical_sample
from suite.tune.workarounds import Workarounds, fewer_partitions

_WIDE_RANGES = (Cause.OUTLIER, Cause.MASK)
# Before opset 20, an ONNX file writes a GELU out with Erf. The flow fuses that before it quantizes.
_OPS_OF_A_GELU = ("aten.gelu.default", "Gelu", "Erf")


class PairBench:
    """The `search.Bench` of one pair on the real toolchain. That protocol describes the public methods."""

    def __init__(
        self,
        prober: Prober,
        target_with: Callable[[Recipe], Target],
        activation_bits: int | None,
        users_recipe: Recipe,
        first_run: ProbeResult,
    ) -> None:
        """`target_with` gives the pair with a recipe. `activation_bits` is None if no recipe can quantize.

        `first_run` is the run of `users_recipe` on all samples. No figure of accuracy is read from it.
        """
        self._prober = prober
        self._say = prober.budget.say
        self._explainer = Explainer(prober, self._say)
        self._target_with = target_with
        self._activation_bits = activation_bits
        self._users_recipe = users_recipe
        self._first_run = first_run
        self._plain = target_with(Recipe())
        self._workarounds = Workarounds(prober, self._plain, quantizes=self.quantizes)
        self._prices = prices.FloatPrices(prober, self._plain)
        # None stands for a recipe that was refused.
        self._runs: dict[tuple[str, bool], ProbeResult | None] = {}
        self._runs_reported = 0
        self._analyses: dict[tuple[str, bool], Analysis] = {}
        # For the nodes of each entry that was proposed: the SQNR that their error left before it.
        self._effects_db: dict[tuple[str, ...], float | None] = {}

    @property
    def quantizes(self) -> bool:
        return self._activation_bits is not None

    def note_run(self, recipe: Recipe, run: ProbeResult, *, simulated: bool = False) -> None:
        """Take a run that has already been made for this recipe's."""
        self._runs[_run_key(recipe, simulated=simulated)] = run

    def run_of(self, attempt: TuneAttempt) -> ProbeResult:
        run = self._runs[_run_key(attempt.recipe, simulated=attempt.simulated)]
        assert run
        return run

    def attempt(self, recipe: Recipe, label: str, *, simulated: bool) -> TuneAttempt:
        """Score a recipe. Only its first run is reported to the user."""
        key = _run_key(recipe, simulated=simulated)
        if key not in self._runs:
            self._runs[key] = self._probe(recipe, label, simulated=simulated)
        run = self._runs[key]
        if run is None or (simulated and self._leaves_nothing_quantized(recipe, run.result)):
            return TuneAttempt(recipe=recipe, score=REFUSED, simulated=simulated)
        if idle := {entry.position for entry in run.result.idle_entries}:
            layers = [entry for at, entry in enumerate(recipe.layers) if at not in idle or not entry.purpose]
            recipe = replace(recipe, layers=layers)
            run = replace(run, result=replace(run.result, idle_entries=()))
            self._runs[_run_key(recipe, simulated=simulated)] = run
        settings = self._plain.settings
        score = Score.of(run, settings.accuracy_bars, {} if simulated else settings.speed_bars)
        return TuneAttempt(recipe=recipe, score=score, simulated=simulated)

    def free_moves(self) -> Iterable[Move]:
        return free_moves.free_moves(flow_named(self._plain.flow), self.rewrites_that_may_help())

    def rewrites_that_may_help(self) -> list[str]:
        """Return the names of the rewrites for accuracy that fit the model."""
        return free_moves.rewrites_that_may_help(self._prober, self._plain)

    def may_help(self, move: Move, attempt: TuneAttempt) -> bool:
        if move.narrows == "whole weights":
            return not attempt.recipe.per_channel
        if move.narrows == "unused ranges" and any(
            op in _OPS_OF_A_GELU for op, _ in self._plain.nodes.values()
        ):
            # Nearly all of a range may lie where a GELU gives zero, and `explain` sees no outlier in that.
            return True
        if move.narrows and self._activation_bits != 8:
            # Sixteen bits hold any ordinary range.
            return self.loses_to_wide_ranges(attempt)
        return True

    def loses_to_wide_ranges(self, attempt: TuneAttempt) -> bool:
        """Tell whether an outlier or a mask is to blame. A search that adds bits reuses the analysis."""
        return any(culprit.cause in _WIDE_RANGES for culprit in self._analyse(attempt).culprits)

    def moves_for_accuracy(self, attempt: TuneAttempt, gain_db: float) -> tuple[Sequence[Move], int]:
        culprits = self._analyse(attempt).culprits
        for culprit in culprits:
            self._effects_db[tuple(moves.unraised_nodes(attempt.recipe, culprit))] = culprit.effect_db
        return prices.planned_moves(attempt.recipe, culprits, attempt.score.level_db, gain_db, self._prices)

    def narrowings(self, recipe: Recipe) -> Sequence[Move]:
        if self._activation_bits != 8:
            return []
        entries = [entry for entry in recipe.layers if entry.purpose is Purpose.ACCURACY]
        return [moves.narrowing(entry) for entry in entries if entry.precision == "float"]

    def removals_of_bits(self, recipe: Recipe) -> Sequence[Move]:
        entries = [entry for entry in recipe.layers if entry.purpose is Purpose.ACCURACY]
        return [self.removal_of(entry) for entry in entries if entry.precision != "cpu"]

    def removal_of(self, entry: RecipeEntry) -> Move:
        """Return the move that takes an entry out, with the time that it saves and the error that it adds."""
        nodes = tuple(entry.nodes)
        removal = moves.removal(entry, self._prices.known.get(nodes) or 0)
        return replace(removal, effect_db=self._effects_db.get(nodes))

    def removals_of_free_moves(self, recipe: Recipe) -> Sequence[Move]:
        return free_moves.removals(recipe, self._users_recipe)

    def adds_cpu_ops(self, attempt: TuneAttempt) -> bool:
        return attempt.score.cpu_ops > sum(self._first_run.result.fallback_ops.values())

    def ways_round_fault(self, attempt: TuneAttempt) -> Iterator[Sequence[Move]]:
        """Yield the ways round the nodes that fail by themselves, or else round those that lose most."""
        recipe, score = attempt.recipe, attempt.score
        if not (has_backend_fault(self._first_run.result) or score.is_near_miss):
            # The fault is new, so an op that has just left the CPU is the first suspect.
            yield self._workarounds.back_to_the_cpu(recipe)
        if score.is_near_miss and not (self.quantizes or self._workarounds.has_rewrites):
            return
        # The nodes that lose most accuracy say nothing of why a model did not run.
        analysis = Analysis(layers=[]) if score.stopped_by else self._analyse(attempt)
        if entries := coarse_nodes.float_entries(recipe, analysis, score.level_db):
            move, *substitutes = map(self._workarounds.without_proof, entries)
            # The move is kept even if the model stays wrong, since further nodes may be coarse too.
            yield [replace(move, removes_a_fault=True, substitutes=substitutes)]
        mended = self._workarounds.mended_nodes(recipe)
        failing = None
        if score.has_fault and not score.is_near_miss:
            # The other half of the time is for trying the moves.
            seconds = self._prober.budget.left / 2
            failing = self._explainer.fault(
                self._target_with(recipe), self.run_of(attempt), analysis, seconds, mended
            )
        suspects = (suspect for suspect in analysis.culprits if not mended.issuperset(suspect.nodes))
        if culprit := failing.culprit if failing else next(suspects, None):
            yield list(self._workarounds.on_htp(culprit, failing))
        if not score.is_near_miss:
            on_cpu = self._workarounds.on_cpu(culprit, failing) if culprit else ()
            yield list(on_cpu)
            if failing is None:
                yield self._workarounds.back_to_the_cpu(recipe)

    def moves_onto_htp(self, attempt: TuneAttempt | None) -> Sequence[Move]:
        if attempt is None:
            return self._workarounds.onto_htp(self._users_recipe, self._first_run)
        return self._workarounds.onto_htp(attempt.recipe, self.run_of(attempt))

    def moves_for_speed(self, attempt: TuneAttempt) -> Sequence[Move]:
        return [
            *self.moves_on_workarounds(attempt),
            *self.moves_for_partitions(attempt),
            *self.moves_that_rewrite_for_speed(attempt),
        ]

    def moves_that_rewrite_for_speed(self, attempt: TuneAttempt) -> Sequence[Move]:
        """Return a move for each rewrite for speed that fits the model. Only an estimate can judge those."""
        if not attempt.score.cycles:
            return []
        fitting = self._prober.fitting_rewrites(self._plain, None, [rewrite.name for rewrite in FOR_SPEED])
        used = {entry.name for entry in attempt.recipe.rewrites}
        return [moves.for_speed(REWRITES[name]) for name in fitting if name not in used]

    def moves_on_workarounds(self, attempt: TuneAttempt) -> Sequence[Move]:
        """Return the moves that take out a doubtful workaround, or add one for an op that HTP now refuses."""
        run = self.run_of(attempt)
        removals = self._workarounds.removals(attempt.recipe, run)
        return [*removals, *self._workarounds.in_float_on_htp(attempt.recipe, run, self._first_run)]

    def moves_for_partitions(self, attempt: TuneAttempt) -> Sequence[Move]:
        """Return the move that would meet --require partitions, if there is one."""
        most = self._plain.settings.speed_bars.get(PARTITIONS)
        return fewer_partitions(self.run_of(attempt).placement, int(most)) if most else []

    def _leaves_nothing_quantized(self, recipe: Recipe, result: Result) -> bool:
        """Tell whether the search has put the whole model in float. That is the fp16 flow, and no recipe."""
        has_new_layers = recipe.without_notes().layers != self._users_recipe.without_notes().layers
        return has_new_layers and result.status is Status.INCONCLUSIVE and not result.quantized

    def _probe(self, recipe: Recipe, label: str, *, simulated: bool) -> ProbeResult | None:
        """Run a recipe and say how it did. Return None if a move has made it one that does not apply."""
        target = self._target_with(recipe)
        estimates = not simulated and target.settings.estimate is not False
        reused_before = self._prober.cache.reused_outcomes
        run: ProbeResult | None
        try:
            run = self._prober.probe(
                target, None, simulate=simulated, estimate=estimates, checks_memory=False
            )
            if run.result.status is Status.INVALID:
                raise UsageError(f"{run.result.id} is invalid: {run.result.message}")
            outcome = outcome_in_words(run.result)
        except UsageError as refusal:
            if recipe.without_notes() == self._users_recipe.without_notes():
                raise
            run, outcome = None, str(refusal)
        self._runs_reported += 1
        reuse = " (reused)" if self._prober.cache.reused_outcomes > reused_before else ""
        self._say(f"{self._runs_reported}. {'Simulated' if simulated else 'Ran'} {label}{reuse}: {outcome}")
        return run

    def _analyse(self, attempt: TuneAttempt) -> Analysis:
        key = _run_key(attempt.recipe, simulated=attempt.simulated)
        if key not in self._analyses:
            self._say("Finding the nodes that lose most")
            result, target = self.run_of(attempt).result, self._target_with(attempt.recipe)
            on_backend = not attempt.simulated and bool(result.outputs)
            typical = typical_sample(result)
            self._analyses[key] = self._explainer.analyse(
                target, result, on_backend=on_backend, call=typical.call if typical else None
            )
        return self._analyses[key]


def outcome_in_words(result: Result) -> str:
    """Give a run's status and figures in one line of progress."""
    figures = [f"{name} {value:.4g}" for name, value in shown_metrics(result).items()] or [result.message]
    if typical := typical_sample(result):
        figures.append(f"typical sqnr {typical.level_db:.4g}")
    if result.headroom_db is not None:
        figures.append(f"headroom {result.headroom_db:.0f} dB")
    if result.partitions:
        figures.append(plural(result.partitions, "partition"))
    if result.cost and result.cost.latency_ms is not None:
        figures.append(speed.latency_text(result.cost))
    return ", ".join([result.status, *figures])


def _run_key(recipe: Recipe, *, simulated: bool) -> tuple[str, bool]:
    """Return a key that is the same for recipes that build the same model."""
    return recipe.without_notes().to_toml(), simulated
