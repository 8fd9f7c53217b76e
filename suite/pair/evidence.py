"""Gathers the outputs of a pair's intermediate models, and has the judge decide on them. Runs in the child.

A "rung" is one model on the way from eager PyTorch to the backend, such as the exported graph.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import torch

from suite.flows.base import Tensors
from suite.judge import Calls, ErrorAllowance, Rung, Tensor, Verdict, judge
from suite.judge.accuracy import accuracy, worst
from suite.judge.bounds import rms
from suite.judge.calls import calls_with_small_inputs
from suite.judge.overflow import HidesOverflow, Overflow
from suite.pair.allowances import Allowances, Model
from suite.pair.headroom import headroom_db
from suite.pair.judged_outputs import JudgedOutputs
from suite.pair.judged_tensors import NO_TENSOR, Outputs, for_judge
from suite.pair.postprocess import Postprocess
from suite.pair.row_order import RowOrder
from suite.pair.trials import TrialBudget
from suite.records.answers import AGREEMENT
from suite.records.error_model import ErrorModel
from suite.records.precision import FP32, Precision
from suite.records.result import EXACT_DB, Accuracy, Circumstance, Stage, Status
from suite.sources.decisions import decisions_of
from suite.sources.subject import Subject
from suite.sources.torch_subject import dtypes_in

_IN_BFLOAT16 = (
    "the model computes in bfloat16, so it is checked only to bfloat16's own rounding, and a backend without "
    "bfloat16 leaves those ops on the CPU. Convert the model and its inputs with .float(), and export again"
)
_OUT_OF_TIME = (
    "the rounding simulations ran out of time, so the error that is allowed may be too small; raise --timeout"
)


@dataclass(frozen=True)
class _QuantizerSimulation:
    """A quantized model that runs on the CPU, and its outputs for the pair's calls."""

    run: Model
    outputs: Calls


class Evidence:
    """All that is known of one pair's right answer, and of the models on the way to its backend."""

    def __init__(
        self,
        subject: Subject,
        reference: Sequence[Tensors],
        precision: str,
        errors: ErrorModel,
        trial_seconds: float = 300.0,
        postprocess: Postprocess | None = None,
        *,
        backend_float: Literal["float16", "bfloat16"] = "float16",
    ) -> None:
        # The name of the backend's precision. A compiled file may be judged at one and then at another.
        self.precision = precision
        self._subject = subject
        self._postprocess = postprocess
        right_outputs = for_judge(reference)
        self._row_order = RowOrder(subject, right_outputs, errors, postprocess, trial_seconds)
        self._judged = JudgedOutputs(subject, right_outputs, self._row_order, postprocess)
        self._budget = TrialBudget(trial_seconds)
        self._allowances = Allowances(
            subject,
            self._judged,
            errors,
            self._budget,
            backend_uses_bfloat16=backend_float == "bfloat16",
            is_postprocessed=postprocess is not None,
        )
        self._float_rungs: list[tuple[str, Stage, Calls]] = []
        self._simulation: _QuantizerSimulation | None = None
        # This is called with the backend's outputs once they can be measured, before the judge's long work.
        self.on_measurable: Callable[[Outputs], None] = lambda _: None
        # The outputs that were measured last, with their accuracy.
        self._measured: tuple[Outputs, list[Accuracy]] | None = None

    @property
    def _number_format(self) -> Precision:
        return Precision.named(self.precision)

    def add_rung(self, name: str, stage: Stage, outputs: Sequence[Tensors]) -> None:
        """Note the outputs of a float model that this stage made."""
        self._float_rungs.append((name, stage, for_judge(outputs)))

    def departure_in_float(self, name: str, outputs: Sequence[Tensors]) -> str:
        """Judge one float model alone. Say how it departs from the reference, or nothing if it is right."""
        rung = Rung(name, Stage.EXPORT, for_judge(outputs), self._allowance_on_cpu())
        verdict, _ = self._judge_rungs([rung])
        return verdict.message if verdict.status is Status.MISMATCH else ""

    def add_simulation(self, run: Model, *, quantized: bool) -> Sequence[Tensors] | None:
        """Note the quantizer's simulation. Return its outputs, or None if nothing was quantized."""
        self._measured = None
        if not quantized:
            self._simulation = None
            return None
        outputs = run(self._subject.calls)
        self._simulation = _QuantizerSimulation(run, for_judge(outputs))
        return outputs

    def names(self) -> Sequence[str]:
        """Name what is judged: the outputs or the postprocess's arrays, then what the model mutates."""
        return self._judged.names()

    def nan_outputs(self) -> list[str]:
        """Name the outputs in which the model itself gives nothing but NaN, in some call."""
        return self._judged.nan_outputs()

    def has_quantizable_edges(self) -> bool:
        """Say whether there are float inputs or outputs, and all are finite. No scale holds NaN or Inf."""
        calls = [*for_judge(self._subject.calls), *self._judged.ordered_reference]
        floats = [tensor.values for tensors in calls for tensor in tensors if tensor.dtype == "float32"]
        return bool(floats) and all(values.size and np.isfinite(values).all() for values in floats)

    def judge(self, outputs: Outputs, *, stand_in: bool = False) -> Verdict:
        """Return the verdict on the backend's outputs, and on each rung before the backend.

        With `stand_in`, the simulation is another quantizer's, and only shows a level of noise.
        """
        backend = for_judge(outputs)
        self._follow_selected_rows(backend)
        self._measured = None
        self.on_measurable(outputs)
        verdict, unseen_buffers = self._judge_rungs(self._rungs(backend, stand_in=stand_in))
        verdict = self._row_order.applied_to(verdict)
        if self._overflow:
            verdict = self._overflow.applied_to(
                verdict, self._subject.output_names, is_postprocessed=self._postprocess is not None
            )
        verdict = self._with_warnings(verdict)
        if verdict.status is Status.MISMATCH:
            return verdict
        if self._number_format.is_quantized and not (self._simulation or self._subject.quantized_bits):
            return self._nothing_to_quantize(verdict)
        if unseen_buffers and not self._subject.shows_state:
            message = (
                f"{unseen_buffers[0]} is inside the backend, and no later call shows it; add more_inputs"
            )
            return replace(
                verdict, status=Status.INCONCLUSIVE, stage=Stage.COMPARE, message=message, blind=True
            )
        return verdict

    def accuracy(self, outputs: Outputs) -> list[Accuracy]:
        """Measure each of the backend's outputs against the float model and against the simulation."""
        if self._measured is None or self._measured[0] is not outputs:
            self._measured = outputs, self._accuracy_of(for_judge(outputs))
        return self._measured[1]

    def metrics(self, outputs: Outputs) -> dict[str, float]:
        """Return the worst figures of the backend's outputs, and the agreement if the model has a task."""
        return self._metrics_of(for_judge(outputs), self.accuracy(outputs))

    def simulated_metrics(self) -> dict[str, float]:
        """Return the same figures for the quantizer's simulation, where they need no backend."""
        # The rows that a model selects are lined up with the backend's, and mean nothing in another order.
        if not self._simulation or decisions_of(self._subject):
            return {}
        simulation = self._judged.prepared_if_it_fits(self._simulation.outputs)
        if not simulation:
            return {}
        rows = accuracy(self.names(), simulation, self._judged.reference, None)
        return self._metrics_of(self._simulation.outputs, rows)

    def headroom_db(self, outputs: Outputs, bars: Mapping[str, float]) -> float | None:
        """Return how much the outputs' error could grow and still meet the bars that count answers."""
        floats, _ = self.float_and_simulated_outputs()
        calls = for_judge(outputs)
        # Rows that a model selects may be in another order than the float model's, which is no error.
        if not floats or decisions_of(self._subject) or not self._judged.fits(calls):
            return None
        return headroom_db(
            calls, floats, bars, lambda scaled: self._metrics_of(scaled, self._accuracy_of(scaled))
        )

    def _metrics_of(self, calls: Calls, rows: Sequence[Accuracy]) -> dict[str, float]:
        metrics = worst([row.backend for row in rows])
        floats, _ = self.float_and_simulated_outputs()
        if rows and floats and (share := self._subject.tally(floats, calls).share) is not None:
            metrics[AGREEMENT] = share
        return metrics

    def _accuracy_of(self, backend: Calls) -> list[Accuracy]:
        if not self._judged.fits(backend):
            return []
        floats, simulation = self.float_and_simulated_outputs()
        if self._overflow and floats and not self._subject.float_outputs:
            # Figures for the spoiled values would put the model's own overflow down to the backend.
            if self._postprocess:
                return []
            floats = self._overflow.known_part(floats)
        floats = self._judged.prepared_if_it_fits(floats)
        simulation = self._judged.prepared_if_it_fits(simulation)
        return accuracy(self.names(), self._judged.prepared(backend, is_judged=True), floats, simulation)

    def sqnr_between(self, inputs: Tensors, outputs: Tensors, right: Tensors) -> float:
        """Return the SQNR of one call's worst output against the right one, after any postprocess."""
        actual = self._returned_as_floats(inputs, outputs)
        expected = self._returned_as_floats(inputs, right)
        rows = accuracy(self.names()[: len(actual)], [actual], [expected], None)
        return min((row.backend["sqnr"] for row in rows), default=EXACT_DB)

    def _returned_as_floats(self, inputs: Tensors, outputs: Tensors) -> list[Tensor]:
        """Return one call's postprocessed outputs. Integers become floats, so that they have an SQNR too."""
        (tensors,) = for_judge([outputs[: self._subject.returned]])
        if self._postprocess:
            tensors = self._postprocess(inputs, tensors)
        return [replace(tensor, values=tensor.values.astype(float)) for tensor in tensors]

    def float_and_simulated_outputs(self) -> tuple[Calls | None, Calls | None]:
        """Return the float model's outputs and the quantized model's on the CPU, where each is known."""
        floats: Calls | None
        simulation: Calls | None
        if self._subject.quantized_bits:
            # The model came quantized, so its own run is the simulation.
            floats = None
            simulation = self._judged.original_reference
        else:
            floats = self._judged.original_reference
            simulation = self._simulation.outputs if self._simulation else None
        if self._subject.float_outputs:
            floats = for_judge(self._subject.float_outputs)
        return floats, simulation

    def _follow_selected_rows(self, backend: Calls) -> None:
        """Put the reference's rows in the backend's order, where near ties leave that order open."""
        subject = self._subject
        if self._number_format == FP32 and not (subject.uses_half or subject.quantized_bits):
            # A model that runs wholly in fp32 is held to the reference's own order.
            return
        bits = self._number_format.activation_bits
        simulation = self._simulation.outputs if bits and self._simulation else None
        order_changed = self._judged.follow_rows_of(backend, simulation, subject.quantized_bits or bits)
        if order_changed:
            # The rounding simulations that were made so far have their rows in the old order.
            self._allowances.forget_trials()

    def _rungs(self, backend: Calls, *, stand_in: bool) -> list[Rung]:
        """Return every rung in order, each with the error that it is allowed. The backend is the last."""
        on_cpu = self._allowance_on_cpu()
        rungs = [Rung(name, stage, calls, on_cpu) for name, stage, calls in self._float_rungs]
        if self._number_format.is_quantized and self._simulation:
            rungs.append(Rung("quantizer's simulation", Stage.QUANTIZE, self._simulation.outputs, None))

        on_backend = self._allowance_on_backend(stand_in=stand_in)
        on_backend = replace(on_backend, usual_calls=_calls_with_usual_inputs(self._subject.calls))
        if self._overflow and not self._postprocess:
            on_backend = self._overflow.excusing(on_backend, self._judged.reference)
        return [*rungs, Rung("backend", Stage.RUN, backend, on_backend)]

    def _allowance_on_cpu(self) -> ErrorAllowance:
        if self._subject.quantized_bits:
            return self._allowances.for_quantized(self._subject.run, self._subject.quantized_bits)
        return self._allowances.for_floats_on_cpu()

    def _allowance_on_backend(self, *, stand_in: bool) -> ErrorAllowance:
        bits = self._number_format.activation_bits
        if bits and self._simulation:
            simulated = self._judged.prepared_if_it_fits(self._simulation.outputs)
            if stand_in and simulated:
                return self._allowances.for_other_quantizer(bits, simulated)
            return self._allowances.for_quantized(self._simulation.run, bits, simulated)
        if self._subject.quantized_bits or self._number_format == FP32:
            return self._allowance_on_cpu()
        return self._allowances.for_half_backend()

    def _judge_rungs(self, rungs: Sequence[Rung]) -> tuple[Verdict, list[str]]:
        """Return the judge's verdict, and the names of the buffers whose state only a later call can show."""
        judged = self._judged
        names = judged.names()
        reference = judged.reference
        if all(judged.fits(rung.calls) for rung in rungs):
            rungs = [replace(rung, calls=judged.prepared(rung.calls, is_judged=True)) for rung in rungs]
        elif self._postprocess:
            # The postprocess could only raise on such outputs. So it is left out, and the judge is asked
            # for no more than the wrong count, shape or dtype.
            names = self._subject.output_names
            reference = judged.ordered_reference
            rungs = [replace(rung, calls=judged.in_order(rung.calls), precision=None) for rung in rungs]
        else:
            rungs = [replace(rung, calls=judged.in_order(rung.calls)) for rung in rungs]

        *earlier_rungs, backend = rungs
        hidden_buffers = self._hidden_buffers(backend.calls[0], len(names))
        backend = replace(backend, hidden=list(hidden_buffers))
        verdict = judge(names, reference, [*earlier_rungs, backend], _largest_input(self._subject.calls))
        unseen_buffers = [
            names[position]
            for position, buffer in hidden_buffers.items()
            if buffer not in self._subject.counters
        ]
        return verdict, unseen_buffers

    def _hidden_buffers(self, outputs: Sequence[Tensor], judged_count: int) -> dict[int, str]:
        """Return the mutated buffers that the backend keeps to itself, by their positions among `outputs`."""
        buffers = self._subject.mutated_buffers
        buffers_by_position = dict(enumerate(buffers, start=judged_count - len(buffers)))
        return {
            position: buffers_by_position[position]
            for position, output in enumerate(outputs)
            if output.dtype == NO_TENSOR and position in buffers_by_position
        }

    def _with_warnings(self, verdict: Verdict) -> Verdict:
        """Add a warning for each reason that the check was coarser or stricter than usual."""
        warnings = list(verdict.warnings)
        program = self._subject.program
        if self._number_format != FP32 and program and torch.bfloat16 in dtypes_in(program):
            warnings.append(_IN_BFLOAT16)
        if self._budget.is_spent:
            warnings.append(_OUT_OF_TIME)
        return replace(verdict, warnings=warnings)

    def _nothing_to_quantize(self, verdict: Verdict) -> Verdict:
        """Turn a verdict into a skip, since a float model that is right says nothing of a quantized flow."""
        message = (
            "nothing to quantize: no float tensor of this model is one that the quantizer takes, "
            f"so it says nothing of {self.precision}"
        )
        return replace(
            verdict,
            status=Status.SKIP,
            stage=Stage.QUANTIZE,
            circumstance=Circumstance.NOTHING_TO_QUANTIZE,
            message=message,
            blind=True,
        )

    @cached_property
    def _overflow(self) -> Overflow | None:
        """Find where the model overflows its own float16. The search shares the trials' time limit."""
        if not isinstance(self._subject, HidesOverflow):
            return None
        return self._budget.attempt(self._subject.overflow)


def _calls_with_usual_inputs(calls: Sequence[Tensors]) -> set[int]:
    """Return the positions of the calls in which no float input is far smaller than in the others."""
    sizes = [[_finite_rms(tensor) for tensor in inputs if tensor.is_floating_point()] for inputs in calls]
    return set(range(len(calls))) - calls_with_small_inputs(sizes)


def _finite_rms(tensor: torch.Tensor) -> float:
    values = tensor.double().numpy(force=True)
    return rms(values[np.isfinite(values)])


def _largest_input(calls: Sequence[Tensors]) -> float:
    """Return the largest finite size of any float input."""
    floats = [
        tensor[tensor.isfinite()] for inputs in calls for tensor in inputs if tensor.is_floating_point()
    ]
    return max((float(values.abs().max()) for values in floats if values.numel()), default=0.0)
