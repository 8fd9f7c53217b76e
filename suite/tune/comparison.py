"""Sets the tuned model beside the plain flow's and fp16's, and says when fp16 is the better choice."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from suite.core.errors import OutOfTime, UsageError
from suite.flows import float_flow, flow_named
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.answers import AGREEMENT
from suite.records.cost import Cost
from suite.records.recipe import Purpose, Recipe
from suite.records.result import REQUIREMENT, Result
from suite.records.runs import Settings, command_for, pinned_target
from suite.report import speed
from suite.report.accuracy import shown_metrics
from suite.report.answers import percent
from suite.tune.scores import meets
from suite.tune.tuner import Tuner

_FIGURE_FORMATS = {"sqnr": ("SQNR", "{:.1f} dB".format), "cosine": ("cosine", "{:.5f}".format)}
_SHARES = {"top1": "top-1", AGREEMENT: AGREEMENT}
_NAME_COLUMNS = 2


@dataclass(frozen=True)
class ComparedModel:
    """One row of the table: a way to lower the model, and how that did."""

    label: str
    result: Result


@dataclass(frozen=True, kw_only=True)
class TuneComparison:
    """The ways to lower a model that the user can choose between."""

    # These two are None where the budget left no time for them. A float flow has no other row for fp16.
    plain: ComparedModel | None
    in_float: ComparedModel | None
    tuned: ComparedModel
    out_of_time: bool = False

    @property
    def rows(self) -> list[ComparedModel]:
        return [row for row in (self.plain, self.in_float, self.tuned) if row]


def compare(tuner: Tuner, recipe: Recipe, tuned: Result, calls: Sequence[int]) -> TuneComparison:
    """Get the other models' figures from earlier runs, or else run them on the tuned model's `calls`."""
    flow, float_name = tuner.whole.flow, float_flow(flow_named(tuner.whole.flow))
    plain = in_float = None
    out_of_time = False
    try:
        plain = ComparedModel(flow, _result_of(tuner, flow, Recipe(), calls))
        if tuner.quantizes and float_name:
            # Without the same rewrites, fp16 would be slower than it need be, or have ops on the CPU.
            with suppress(UsageError):
                rewrites = _rewrites_for_float(tuner, float_name, recipe, calls)
                label = float_name if rewrites.changes_nothing else f"{float_name} + rewrites"
                in_float = ComparedModel(label, _result_of(tuner, float_name, rewrites, calls))
    except OutOfTime:
        out_of_time = True
    tuned_row = ComparedModel(f"{flow} + recipe", tuned)
    return TuneComparison(plain=plain, in_float=in_float, tuned=tuned_row, out_of_time=out_of_time)


def _rewrites_for_float(tuner: Tuner, flow: str, recipe: Recipe, calls: Sequence[int]) -> Recipe:
    """Return the recipe's rewrites for faults, and also those for speed if they save cycles in this flow."""
    for_faults = _only_rewrites(recipe, Purpose.WORKAROUND)
    also_for_speed = _only_rewrites(recipe, Purpose.WORKAROUND, Purpose.SPEED)
    if also_for_speed == for_faults:
        return for_faults

    def cycles(rewrites: Recipe) -> tuple[float, float]:
        cost = estimate_only(tuner.prober, replace(tuner.target(rewrites, calls), flow=flow)).cost or Cost()
        return cost.cycles or math.inf, cost.prompt_cycles or math.inf

    tuner.say(f"Estimating {flow} with and without the rewrites for speed")
    return min(for_faults, also_for_speed, key=cycles)


def _only_rewrites(recipe: Recipe, *purposes: Purpose) -> Recipe:
    rewrites = [entry for entry in recipe.rewrites if entry.purpose in purposes]
    # An entry for the CPU may be for a fault that only the quantized flow has, and would slow fp16 down.
    return Recipe(rewrites=rewrites, graph=recipe.graph if rewrites else "")


def _result_of(tuner: Tuner, flow: str, recipe: Recipe, calls: Sequence[int]) -> Result:
    prober, whole = tuner.prober, tuner.whole
    target = replace(tuner.target(recipe, calls), flow=flow)
    estimates = whole.settings.estimate is not False
    earlier = None
    if recipe.changes_nothing and flow == whole.flow and not whole.settings.recipe:
        earlier = tuner.first_run
    elif recipe.changes_nothing:
        plain = replace(whole, flow=flow, settings=replace(whole.settings, recipe=None))
        earlier = prober.whole_pairs.earlier_run(plain, or_unbarred=True)
    if earlier is None:
        tuner.say(f"Running {flow}, for comparison")
        return prober.probe(target, None, estimate=estimates).result
    result = earlier.result
    if estimates and result.estimate is None and result.partitions:
        tuner.say(f"Estimating {flow}, for comparison")
        result = replace(result, cost=estimate_only(prober, target).cost)
    return result


def estimate_only(prober: Prober, target: Target) -> Result:
    """Lower a pair and estimate its speed. It is not run, so no bar of --require applies."""
    unbarred = replace(target, settings=replace(target.settings, require={}))
    return prober.probe(unbarred, None, only_estimate=True).result


def table_lines(comparison: TuneComparison, bars: Mapping[str, float]) -> list[str]:
    """Return the table of the models' accuracy and speed. `bars` are those on accuracy."""
    rows = comparison.rows
    measured = {name for row in rows for name in shown_metrics(row.result)}
    formats = {**_FIGURE_FORMATS, **{name: (heading, percent) for name, heading in _SHARES.items()}}
    columns = {name: column for name, column in formats.items() if name in measured}
    headings = [heading for heading, _ in columns.values()]
    table = [["model", "status", "samples", *headings, "latency", "partitions", "CPU ops", "size"]]
    for row in rows:
        result = row.result
        figures = [
            written(result.metrics[name]) if name in result.metrics else "-"
            for name, (_, written) in columns.items()
        ]
        samples = str(result.calls) if result.metrics else "-"
        table.append([row.label, _status_text(result, bars), samples, *figures, *_speed_cells(result)])
    prompt_cycles = [row.result.cost and row.result.cost.prompt_cycles for row in rows]
    if any(prompt_cycles):
        # The latency is of one token, and would hide what a recipe does to the encoder and to prefill.
        column = ["cycles for a prompt", *(f"{cycles:,}" if cycles else "-" for cycles in prompt_cycles)]
        table = [[*cells, cell] for cells, cell in zip(table, column, strict=True)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if position < _NAME_COLUMNS else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(cells, widths, strict=True))
        )
        for cells in table
    ]
    if comparison.out_of_time:
        lines.append("The budget ran out before every model could be compared. Run it again to go on.")
    return lines


def _status_text(result: Result, bars: Mapping[str, float]) -> str:
    # An earlier run may have had no --require.
    misses = result.metrics and not result.status.fails and not meets(result.metrics, bars)
    if misses or result.rung == REQUIREMENT:
        return "misses --require"
    return f"{result.status} at {result.stage}" if result.status.fails and result.stage else result.status


def _speed_cells(result: Result) -> list[str]:
    if result.artifact_bytes is None:
        return ["-"] * 4
    latency = speed.latency_text(result.cost) if result.cost else "-"
    if result.cost and result.cost.latency_ms is None and result.cost.cycles:
        latency = f"{result.cost.cycles:,} cycles"
    return [latency, str(result.partitions), str(cpu_ops(result)), speed.size_text(result.artifact_bytes)]


def advice_on_fp16(comparison: TuneComparison, whole: Target) -> list[str]:
    """Say so if fp16 meets the bars on accuracy, and the tuned model does not or is no faster."""
    if comparison.in_float is None:
        return []
    in_float, tuned = comparison.in_float.result, comparison.tuned.result
    if not (in_float.status.is_right and meets(in_float.metrics, whole.settings.accuracy_bars)):
        return []
    reason = _speed_of_fp16(in_float, tuned) if tuned.status.is_right else "no quantized model was verified"
    if not reason:
        return []
    command = command_to_tune(in_float, replace(whole.settings, recipe=None))
    return [f"fp16 is the better choice here: it is accurate enough, and {reason}.", f"in fp16: {command}"]


def command_to_tune(other: Result, settings: Settings) -> str:
    """Return the command that tunes the model in the flow of another result, with that flow's options."""
    settings = replace(settings, flow_options=other.flow_options)
    return command_for(pinned_target(other), other.flow, other.id, settings, "tune")


def _speed_of_fp16(in_float: Result, tuned: Result) -> str:
    """Say as a clause that fp16 is at least as fast as the tuned model, or return "" if that is not known."""
    if cpu_ops(in_float) > cpu_ops(tuned) or not (in_float.cost and tuned.cost):
        return ""
    float_cost, tuned_cost = in_float.cost, tuned.cost
    if float_cost.latency_ms is not None and tuned_cost.latency_ms is not None:
        is_as_fast = float_cost.latency_ms <= tuned_cost.latency_ms
        figures = f"{speed.latency_text(float_cost)}, against {speed.latency_text(tuned_cost)}"
    elif float_cost.cycles and tuned_cost.cycles:
        is_as_fast = float_cost.cycles <= tuned_cost.cycles and in_float.partitions <= tuned.partitions
        figures = f"{float_cost.cycles:,} cycles, against {tuned_cost.cycles:,}"
    else:
        return ""
    if not is_as_fast:
        return ""
    clause = f"is estimated at {figures} with the recipe"
    if (in_float.artifact_bytes or 0) > (tuned.artifact_bytes or 0):
        clause += ". Take the quantized model only for its smaller file"
    return clause


def cpu_ops(result: Result) -> int:
    return sum(result.fallback_ops.values())
