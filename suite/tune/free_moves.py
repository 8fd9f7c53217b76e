"""The moves that may gain accuracy, and leave every layer with the bits that the flow gives it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from suite.flows import flow_named
from suite.flows.base import Flow, precision_of
from suite.probes.prober import Prober
from suite.probes.target import Target
from suite.records.recipe import SEQUENTIAL_MSE, Purpose, Recipe, RewriteEntry
from suite.rewrites import REWRITES
from suite.tune import moves
from suite.tune.moves import FOR_ACCURACY, Move, MoveCost, Narrowed

# Each of these removes a loss that is large enough to hide the others, so they are first tried together.
_USUAL_REWRITES = ("shrink_mask_fill", "widen_bias_range", "rms_norm_as_layer_norm")
# After per-channel weights, this gains more often than the other rewrites do.
_LIKELIEST_OTHER_REWRITE = "correct_biases"
# This makes every later run of the search slower, so it is the last rewrite to be tried.
_SLOW_REWRITE = "round_by_gptq"
# What these gain may be hidden by another loss, until a later move has removed that one.
_MAY_GAIN_LATER = ("trim_unused_ranges", _SLOW_REWRITE)
_NARROWED_BY: dict[str, Narrowed] = {
    "equalize_layers": "whole weights",
    "smooth_outliers": "activations",
    "trim_unused_ranges": "unused ranges",
}


@dataclass(frozen=True)
class _QuantizerSetting:
    """A field of a recipe, with the value that `tune` tries for it."""

    field: str
    value: Any
    in_words: str

    def move(self) -> Move:
        return Move(f"with {self.in_words}", MoveCost(), lambda recipe: self._set(recipe, self.value))

    def removal(self, start: Recipe) -> Move:
        earlier = getattr(start, self.field)
        return Move(f"without {self.in_words}", MoveCost(), lambda recipe: self._set(recipe, earlier))

    def _set(self, recipe: Recipe, value: Any) -> Recipe:
        return replace(recipe, **{self.field: value})


_PER_CHANNEL = _QuantizerSetting("per_channel", value=True, in_words="per-channel weights")
_SEARCHED_WEIGHTS = _QuantizerSetting("weights", SEQUENTIAL_MSE, "weights by sequential MSE")
_HISTOGRAM = _QuantizerSetting("calibration", "histogram", "histogram calibration")


def free_moves(flow: Flow, fitting: Collection[str]) -> Iterator[Move]:
    """Yield the moves in the order in which to try them. `fitting` names the rewrites that may help."""
    rewrites = {name: _move_for(name) for name in FOR_ACCURACY if name in fitting}
    usual = [_PER_CHANNEL.move(), *(rewrites.pop(name) for name in _USUAL_REWRITES if name in rewrites)]
    slow = rewrites.pop(_SLOW_REWRITE, None)
    yield replace(moves.together(usual), is_usually_needed=True, may_gain_later=True)
    # These change nothing where the moves were kept together.
    yield from usual
    if precision_of(flow).weight_bits == 4 and SEQUENTIAL_MSE in flow.weight_methods:
        yield _SEARCHED_WEIGHTS.move()
    for name in sorted(rewrites, key=lambda name: name != _LIKELIEST_OTHER_REWRITE):
        yield rewrites[name]
    histogram = replace(_HISTOGRAM.move(), narrows="activations")
    yield histogram
    if slow:
        yield slow
        if precision_of(flow).activation_bits == 8:
            # The weights' error, which that move shrinks, may have hidden what finer activations gain.
            yield histogram


def rewrites_that_may_help(prober: Prober, target: Target) -> list[str]:
    """Return the rewrites that fit the float model, and those that the flow's quantizer can apply."""
    rows = [REWRITES[name] for name in FOR_ACCURACY]
    fitting = prober.fitting_rewrites(target, None, [row.name for row in rows if not row.needs_quantizer])
    is_onnx = flow_named(target.flow).takes_onnx
    return [*fitting, *(row.name for row in rows if row.needs_quantizer and row.function(is_onnx=is_onnx))]


def removals(recipe: Recipe, start: Recipe) -> list[Move]:
    """Return the moves that each undo one free move. What the user's own recipe sets is left alone."""
    undoing = [moves.removal(entry) for entry in recipe.rewrites if entry.purpose is Purpose.ACCURACY]
    for setting in (_HISTOGRAM, _SEARCHED_WEIGHTS, _PER_CHANNEL):
        if getattr(recipe, setting.field) != getattr(start, setting.field):
            undoing.append(setting.removal(start))
    return undoing


def _move_for(name: str) -> Move:
    reason = f"Quantization loses less if you {REWRITES[name].advice}."
    move = moves.rewriting(RewriteEntry(name=name, purpose=Purpose.ACCURACY, reason=reason))
    return replace(move, narrows=_NARROWED_BY.get(name, ""), may_gain_later=name in _MAY_GAIN_LATER)
