"""Runs in the child: gathers each rung's outputs, and hands them to the judge with the right precision."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Literal

import numpy as np
import torch

from suite.core.errors import UsageError
from suite.flows.base import ErrorModel, Tensors, activation_bits
from suite.judge import Calls, ErrorAllowance, Rung, Tensor, Verdict, judge
from suite.judge.accuracy import accuracy
from suite.judge.bounds import COARSE_FLOOR, FLOAT32_FLOOR, rms
from suite.judge.calls import calls_with_small_inputs
from suite.judge.outputs import Trials
from suite.judge.overflow import HidesOverflow, Overflow
from suite.judge.rounding import Bfloat16Errors, jitter
from suite.pair.edges import dequantized
from suite.pair.postprocess import Postprocess
from suite.pair.row_order import RowOrder
from suite.pair.trials import Series, TrialBudget
from suite.records.result import EXACT_DB, Accuracy, Circumstance, Stage, Status
from suite.sources.subject import Subject, tensors_of

Model = Callable[[Sequence[Tensors]], Sequence[Tensors]]
# Each call's outputs. None stands for a mutated buffer that the backend keeps to itself.
Outputs = Sequence[Sequence[torch.Tensor | None]]

# Many trials find each decision that rounding can flip. A large network costs more, and averages anyway.
_SMALL_OPS, _SMALL_VALUES = 100, 1_000_000
_TRIALS_SMALL, _TRIALS_LARGE = 17, 3
_HIDDEN = "no tensor"
_IN_BFLOAT16 = (
    "the model computes in bfloat16, so it is checked only to bfloat16's own rounding, and a backend without "
    "bfloat16 leaves those ops on the CPU. Convert the model and its inputs with .float(), and export again"
)


class Evidence:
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
        self.precision = precision
        self._subject, self._postprocess = subject, postprocess
        self._raw_reference = self._unordered_reference = for_judge(reference)
        self._order = RowOrder(subject, self._raw_reference, errors, postprocess, for_judge, trial_seconds)
        self._all_series: list[Series[Calls]] = []
        try:
            self._reference = self._shown(self._raw_reference)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"--postprocess fails on the model's right outputs: {error!r}. Mend it."
            ) from error
        self._rungs: list[tuple[str, Stage, Calls]] = []
        self._simulation: tuple[Model, Calls] | None = None
        self._budget = TrialBudget(trial_seconds)
        self._rounded = {
            half: self._series(partial(subject.run_rounded, half, errors)) for half in (False, True)
        }
        self._rounded_as_backend = self._rounded[True]
        if backend_float == "bfloat16":
            self._rounded_as_backend = self._series(partial(subject.run_rounded, True, Bfloat16Errors()))
        self._jittered: dict[Model, Series[Calls]] = {}

    def add_rung(self, name: str, stage: Stage, outputs: Sequence[Tensors]) -> None:
        self._rungs.append((name, stage, for_judge(outputs)))

    def add_simulation(self, run: Model, quantized: bool) -> Sequence[Tensors] | None:
        """Returns its outputs, if anything was quantized."""
        outputs = run(self._subject.calls) if quantized else None
        self._simulation = None if outputs is None else (run, for_judge(outputs))
        return outputs

    def has_quantizable_edges(self) -> bool:
        """No scale holds NaN or Inf."""
        calls = [*for_judge(self._subject.calls), *self._raw_reference]
        floats = [each.values for tensors in calls for each in tensors if each.dtype == "float32"]
        return bool(floats) and all(each.size and np.isfinite(each).all() for each in floats)

    def judge(self, outputs: Outputs, stand_in: bool = False) -> Verdict:
        """With `stand_in`, the simulation is another quantizer's, and only shows a level of noise."""
        subject, bits = self._subject, activation_bits(self.precision)
        self._line_up(for_judge(outputs), bits)
        if subject.quantized_bits:
            on_cpu = on_backend = self._quantized(subject.run, subject.quantized_bits, None)
        else:
            on_cpu = self._floating(subject.uses_half)
            on_backend = on_cpu
            if self.precision != "fp32":
                on_backend = ErrorAllowance(COARSE_FLOOR, partial(self._lots, self._rounded_as_backend, None))

        rungs = [Rung(name, stage, calls, on_cpu) for name, stage, calls in self._rungs]
        if bits and self._simulation:
            run, simulated = self._simulation
            rungs.append(Rung("quantizer's simulation", Stage.QUANTIZE, simulated, None))
            shown = self._shown(simulated) if self._fits(simulated) else None
            on_backend = (
                self._loosely(bits, shown) if stand_in and shown else self._quantized(run, bits, shown)
            )
        on_backend = replace(on_backend, usual_calls=self._usual_calls())
        if self._overflow and not self._postprocess:
            on_backend = self._overflow.excusing(on_backend, self._reference)
        rungs.append(Rung("backend", Stage.RUN, for_judge(outputs), on_backend))
        verdict, hidden = self._judge(rungs)
        verdict = self._order.applied_to(verdict)

        if self._overflow:
            is_postprocessed = self._postprocess is not None
            verdict = self._overflow.applied_to(
                verdict, subject.output_names, is_postprocessed=is_postprocessed
            )
        if self.precision != "fp32" and self._computes_in_bfloat16():
            verdict = replace(verdict, warnings=[*verdict.warnings, _IN_BFLOAT16])
        if self._budget.spent:
            cut_short = "the judge's trials ran out of time, so its bounds may be too tight; raise --timeout"
            verdict = replace(verdict, warnings=[*verdict.warnings, cut_short])
        if verdict.status is Status.MISMATCH:
            return verdict
        if bits and not (self._simulation or subject.quantized_bits):
            why = "no float tensor of this model is one that the quantizer takes"
            message = f"nothing to quantize: {why}, so it says nothing of {self.precision}"
            return replace(
                verdict,
                status=Status.SKIP,
                stage=Stage.QUANTIZE,
                circumstance=Circumstance.NOTHING_TO_QUANTIZE,
                message=message,
                blind=True,
            )
        if hidden and not subject.shows_state:
            message = f"{hidden[0]} is inside the backend, and no later call shows it; add more_inputs"
            return replace(
                verdict, status=Status.INCONCLUSIVE, stage=Stage.COMPARE, message=message, blind=True
            )
        return verdict

    def accuracy(self, outputs: Outputs) -> list[Accuracy]:
        """For a model that came quantized, its own run is the simulation."""
        subject, backend = self._subject, for_judge(outputs)
        floats: Calls | None = self._unordered_reference
        simulation = self._simulation[1] if self._simulation else None
        if subject.quantized_bits:
            floats, simulation = None, floats
        if subject.float_outputs:
            floats = for_judge(subject.float_outputs)
        if not self._fits(backend):
            return []
        if self._overflow and floats and not subject.float_outputs:
            # Figures for the spoiled values would put the model's own overflow down to the backend.
            if self._postprocess:
                return []
            floats = self._overflow.known_part(floats)
        shown = [self._shown(each) if each and self._fits(each) else None for each in (floats, simulation)]
        return accuracy(self.names(), self._shown(backend, is_judged=True), *shown)

    def sqnr_between(self, inputs: Tensors, outputs: Tensors, right: Tensors) -> float:
        """The worst of two sets of outputs of one call, after any postprocess."""
        both = [each[: self._subject.returned] for each in for_judge([outputs, right])]
        both = [self._postprocess(inputs, each) for each in both] if self._postprocess else both
        got, due = ([[replace(e, values=e.values.astype(float)) for e in each]] for each in both)
        rows = accuracy(self.names()[: len(got[0])], got, due, None)
        return min((row.backend["sqnr"] for row in rows), default=EXACT_DB)

    def _line_up(self, backend: Calls, bits: int | None) -> None:
        """Put the reference's rows in the backend's order, where near ties leave that order open."""
        if self.precision == "fp32" and not (self._subject.uses_half or self._subject.quantized_bits):
            return
        simulation = self._simulation[1] if bits and self._simulation else None
        if self._order.line_up(backend, simulation, self._subject.quantized_bits or bits):
            self._raw_reference = self._order.outputs(self._unordered_reference)
            self._reference = self._shown(self._unordered_reference)
            for series in self._all_series:
                series.forget()

    def _judge(self, rungs: Sequence[Rung]) -> tuple[Verdict, list[str]]:
        """Also gives the buffers whose state only a later call can show."""
        subject, names, reference = self._subject, self.names(), self._reference
        if all(self._fits(rung.calls) for rung in rungs):
            rungs = [replace(rung, calls=self._shown(rung.calls, is_judged=True)) for rung in rungs]
        elif self._postprocess:
            # It could only raise on these, so the wrong count, shape or dtype is reported.
            names, reference = subject.output_names, self._raw_reference
            rungs = [replace(rung, calls=self._in_order(rung.calls), precision=None) for rung in rungs]
        else:
            rungs = [replace(rung, calls=self._in_order(rung.calls)) for rung in rungs]
        buffers = dict(enumerate(subject.mutated_buffers, len(names) - len(subject.mutated_buffers)))
        hidden = [i for i, each in enumerate(rungs[-1].calls[0]) if each.dtype == _HIDDEN and i in buffers]
        verdict = judge(
            names, reference, [*rungs[:-1], replace(rungs[-1], hidden=hidden)], self._input_scale()
        )
        return verdict, [names[i] for i in hidden if buffers[i] not in subject.counters]

    def _fits(self, calls: Calls) -> bool:
        """Whether what the model returns has the reference's count, shapes and dtypes."""
        layouts = [
            [
                (len(outputs), [(e.values.shape, e.dtype) for e in outputs[: self._subject.returned]])
                for outputs in dequantized(self._subject, each)
            ]
            for each in (self._in_order(calls), self._raw_reference)
        ]
        return layouts[0] == layouts[1]

    def _in_order(self, calls: Calls) -> Calls:
        return self._order.outputs(calls, is_judged=True)

    def _shown(self, calls: Calls, *, is_judged: bool = False) -> Calls:
        """What is judged: the postprocessed outputs, and then whatever the model mutates."""
        calls = self._order.outputs(calls, is_judged=is_judged)
        calls = dequantized(self._subject, calls)
        if not (postprocess := self._postprocess):
            return calls
        count = self._subject.returned
        pairs = zip(self._subject.calls, calls, strict=True)
        picked = [[*postprocess(inputs, outputs[:count]), *outputs[count:]] for inputs, outputs in pairs]
        return self._order.postprocessed(picked, is_judged=is_judged)

    def nan_outputs(self) -> list[str]:
        """Name the outputs in which the model itself gives nothing but NaN, in some call."""
        return [
            name
            for name, calls in zip(self.names(), zip(*self._reference, strict=False), strict=False)
            if any(tensor.values.size and np.isnan(tensor.values).all() for tensor in calls)
        ]

    def names(self) -> Sequence[str]:
        """Name what is judged: the outputs or the postprocess's arrays, then what the model mutates."""
        names = self._subject.output_names
        if not self._postprocess:
            return names
        mutated = names[self._subject.returned :]
        return [*(f"postprocess[{i}]" for i in range(len(self._reference[0]) - len(mutated))), *mutated]

    def _floating(self, half: bool) -> ErrorAllowance:
        return ErrorAllowance(
            COARSE_FLOOR if half else FLOAT32_FLOOR, partial(self._lots, self._rounded[half], None)
        )

    def _quantized(self, run: Model, bits: int, simulation: Calls | None) -> ErrorAllowance:
        generator, calls = torch.Generator().manual_seed(0), self._subject.calls
        jittered = self._jittered.setdefault(
            run,
            self._series(lambda _: run([[jitter(t, bits, generator) for t in inputs] for inputs in calls])),
        )
        # What the quantizer leaves alone runs in fp16, and ties are as free as ever.
        lots = partial(self._lots, self._rounded_as_backend, jittered)
        return ErrorAllowance(COARSE_FLOOR, lots, bits, simulation)

    def _loosely(self, bits: int, simulation: Calls) -> ErrorAllowance:
        """Other calibration data may give wider ranges, so twice the simulation's error is explained."""
        doubled = [
            [
                replace(a, values=2 * a.values - b.values) if a.values.dtype.kind == "f" else a
                for a, b in zip(*call, strict=True)
            ]
            for call in zip(simulation, self._reference, strict=True)
        ]
        return ErrorAllowance(COARSE_FLOOR, lambda: iter([Trials(jittered=[doubled], final=True)]), bits)

    def _series(self, run: Callable[[int], Sequence[Tensors]]) -> Series[Calls]:
        self._all_series.append(Series(lambda trial: self._shown(for_judge(run(trial))), self._budget))
        return self._all_series[-1]

    def _lots(self, rounded: Series[Calls], jittered: Series[Calls] | None) -> Iterator[Trials[Calls]]:
        values = sum(output.values.size for outputs in self._reference for output in outputs)
        small = sum(self._subject.ops.values()) <= _SMALL_OPS and values <= _SMALL_VALUES
        counts = (_TRIALS_LARGE, _TRIALS_SMALL)[: 1 + small]
        for count in counts:
            yield Trials(rounded.first(count), jittered.first(count) if jittered else (), count == counts[-1])

    @cached_property
    def _overflow(self) -> Overflow | None:
        """Where the model overflows its own float16. The search shares the trials' time limit."""
        if not isinstance(subject := self._subject, HidesOverflow):
            return None
        return next(iter(Series(lambda _: subject.overflow(), self._budget).first(1)), None)

    def _computes_in_bfloat16(self) -> bool:
        nodes = self._subject.program.graph.nodes if self._subject.program else ()
        values = tensors_of([node.meta.get("val") for node in nodes])
        return any(value.dtype == torch.bfloat16 for value in values)

    def _usual_calls(self) -> set[int]:
        """Return the calls in which no float input is far smaller than in the others."""
        sizes = [
            [_finite_rms(tensor) for tensor in inputs if tensor.is_floating_point()]
            for inputs in self._subject.calls
        ]
        return set(range(len(sizes))) - calls_with_small_inputs(sizes)

    def _input_scale(self) -> float:
        floats = [t[t.isfinite()] for inputs in self._subject.calls for t in inputs if t.is_floating_point()]
        return max((float(t.abs().max()) for t in floats if t.numel()), default=0.0)


def _finite_rms(tensor: torch.Tensor) -> float:
    values = tensor.double().numpy(force=True)
    return rms(values[np.isfinite(values)])


def for_judge(calls: Outputs) -> Calls:
    return [[_tensor(output) for output in outputs] for outputs in calls]


def _tensor(output: torch.Tensor | None) -> Tensor:
    if output is None:
        return Tensor(np.empty(0), _HIDDEN)
    dtype = str(output.dtype).removeprefix("torch.")
    if output.is_complex():
        output = torch.view_as_real(output.resolve_conj())
    elif output.dtype == torch.bfloat16:
        output = output.float()
    return Tensor(output.numpy(force=True), dtype)
