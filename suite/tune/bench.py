"""Gives the search its scores by running a pair, and its moves by asking `explain` what is to blame."""

import time
from collections.abc import Callable, Iterable, Sequence

from suite.explain.explainer import Explainer
from suite.explain.layers import Analysis, Layer
from suite.probes.outcome import ProbeResult
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.recipe import Purpose, Recipe
from suite.report.accuracy import shown_metrics
from suite.tune import moves
from suite.tune.moves import Move
from suite.tune.scores import Score, TuneAttempt


class PairBench:
    """The `search.Bench` of one pair on the real toolchain. That protocol describes the public methods."""

    def __init__(
        self,
        prober: Prober,
        target_with: Callable[[Recipe], Target],
        activation_bits: int | None,
        deadline: float,
        say: Callable[[str], None],
    ) -> None:
        """`target_with` gives the pair with a recipe. `activation_bits` is None if no recipe can quantize."""
        self._prober = prober
        self._explainer = Explainer(prober, say)
        self._target_with = target_with
        self._activation_bits = activation_bits
        self._deadline = deadline
        self._say = say
        self._runs: dict[tuple[str, bool], ProbeResult] = {}
        # The model's nodes, once an analysis has listed them.
        self.layers: Sequence[Layer] = ()

    @property
    def quantizes(self) -> bool:
        return self._activation_bits is not None

    def start_from(self, recipe: Recipe, run: ProbeResult) -> TuneAttempt:
        """Take note of a run that the backend has already made, and return it as an attempt."""
        self._runs[_run_key(recipe, simulated=False)] = run
        return TuneAttempt(recipe=recipe, score=Score.of(run), simulated=False)

    def score(self, recipe: Recipe, label: str, *, simulated: bool) -> Score:
        """Score a recipe. Only its first run is reported to the user."""
        key = _run_key(recipe, simulated=simulated)
        if key not in self._runs:
            target = self._target_with(recipe)
            run = self._prober.probe(target, None, simulate=simulated, within=self._seconds_left())
            figures = ", ".join(f"{name} {value:.4g}" for name, value in shown_metrics(run.result).items())
            verb = "Simulated" if simulated else "Ran"
            outcome = f"{run.result.status}, {figures or run.result.message}"
            self._say(f"{len(self._runs)}. {verb} {label}: {outcome}")
            self._runs[key] = run
        return Score.of(self._runs[key])

    def free_moves(self) -> Iterable[Move]:
        return moves.FREE_MOVES

    def moves_for_accuracy(self, attempt: TuneAttempt) -> Sequence[Move]:
        return moves.moves_to_float(attempt.recipe, self._analyse(attempt).culprits)

    def savings(self, recipe: Recipe) -> Iterable[Sequence[Move]]:
        return moves.savings(recipe, self._activation_bits)

    def ways_round_fault(self, attempt: TuneAttempt) -> Iterable[Move]:
        """Return the ways round the nodes that fail by themselves, or else round those that lose most."""
        analysis = self._analyse(attempt)
        workarounds = [entry for entry in attempt.recipe.layers if entry.purpose is Purpose.WORKAROUND]
        avoided = {name for entry in workarounds for name in entry.nodes}
        culprit = None
        if attempt.score.has_fault:
            # The other half of the time is for trying the moves.
            budget = self._seconds_left() / 2
            target = self._target_with(attempt.recipe)
            culprit = self._explainer.fault(target, self._run_of(attempt), analysis, budget, avoided)
        if culprit is None:
            remaining = (suspect for suspect in analysis.culprits if not avoided.issuperset(suspect.nodes))
            culprit = next(remaining, None)
        return moves.ways_round(culprit, quantizes=self.quantizes) if culprit else ()

    def _analyse(self, attempt: TuneAttempt) -> Analysis:
        self._say("Finding the nodes that lose most")
        result = self._run_of(attempt).result
        analysis = self._explainer.analyse(
            self._target_with(attempt.recipe),
            result,
            on_backend=not attempt.simulated and bool(result.outputs),
            within=self._seconds_left(),
        )
        self.layers = analysis.layers or self.layers
        return analysis

    def _run_of(self, attempt: TuneAttempt) -> ProbeResult:
        return self._runs[_run_key(attempt.recipe, simulated=attempt.simulated)]

    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()


def _run_key(recipe: Recipe, *, simulated: bool) -> tuple[str, bool]:
    """Return a key that is the same for recipes that build the same model."""
    return recipe.without_notes().to_toml(), simulated
