"""Runs in the child: gathers each rung's outputs, and hands them to the judge with the right precision."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from suite.flows.base import ErrorModel, Tensors, activation_bits
from suite.judge import Calls, Precision, Rung, Tensor, Verdict, judge
from suite.judge.bounds import COARSE_FLOOR, FLOAT32_FLOOR
from suite.judge.outputs import Trials
from suite.judge.rounding import jitter
from suite.pair.trials import Budget, Series
from suite.records.result import Stage, Status
from suite.sources.subject import Subject

Model = Callable[[Sequence[Tensors]], Sequence[Tensors]]

# Many trials find each decision that rounding can flip. A large network costs more, and averages anyway.
_SMALL_OPS, _SMALL_VALUES = 100, 1_000_000
_TRIALS_SMALL, _TRIALS_LARGE = 17, 3


class Evidence:
    def __init__(
        self,
        subject: Subject,
        reference: Sequence[Tensors],
        precision: str,
        errors: ErrorModel,
        trial_seconds: float = 300.0,
    ) -> None:
        self._subject = subject
        self._reference = _for_judge(reference)
        self._precision = precision
        self._rungs: list[tuple[str, Stage, Calls]] = []
        self._simulation: tuple[Model, Calls] | None = None
        self._budget = Budget(trial_seconds)
        self._rounded = {
            half: self._series(partial(subject.run_rounded, half, errors)) for half in (False, True)
        }
        self._jittered: dict[Model, Series[Calls]] = {}

    def add_rung(self, name: str, stage: Stage, outputs: Sequence[Tensors]) -> None:
        self._rungs.append((name, stage, _for_judge(outputs)))

    def add_simulation(self, run: Model, quantized: bool) -> None:
        if quantized:
            self._simulation = run, _for_judge(run(self._subject.calls))

    def judge(self, outputs: Sequence[Sequence[torch.Tensor | None]]) -> Verdict:
        """None stands for a mutated buffer that the backend keeps to itself."""
        subject = self._subject
        bits = activation_bits(self._precision)
        if subject.quantized_bits:
            on_cpu = on_backend = self._quantized(subject.run, subject.quantized_bits, None)
        else:
            on_cpu = self._floating(subject.uses_half)
            on_backend = self._floating(subject.uses_half or self._precision != "fp32")

        rungs = [Rung(name, stage, calls, on_cpu) for name, stage, calls in self._rungs]
        if bits and self._simulation:
            run, simulated = self._simulation
            rungs.append(Rung("quantizer's simulation", Stage.QUANTIZE, simulated, None))
            on_backend = self._quantized(run, bits, simulated)
        names = subject.output_names
        buffers = range(len(names) - len(subject.mutated_buffers), len(names))
        hidden = {i for i, output in enumerate(outputs[0]) if output is None and i in buffers}
        rungs.append(Rung("backend", Stage.RUN, _for_judge(outputs), on_backend, hidden))

        verdict = judge(names, self._reference, rungs, self._input_scale())
        if self._budget.spent:
            cut_short = "the judge's trials ran out of time, so its bounds may be too tight; raise --timeout"
            verdict = replace(verdict, warnings=[*verdict.warnings, cut_short])
        if verdict.status is Status.MISMATCH:
            return verdict
        if bits and not (self._simulation or subject.quantized_bits):
            message = f"the quantizer quantized nothing, so this run says nothing of {self._precision}"
            return replace(verdict, status=Status.INCONCLUSIVE, stage=Stage.QUANTIZE, message=message)
        hidden -= {buffers[subject.mutated_buffers.index(name)] for name in subject.counters}
        if hidden and not subject.shows_state:
            message = (
                f"{names[min(hidden)]} is inside the backend, and no later call shows it; add more_inputs"
            )
            return replace(verdict, status=Status.INCONCLUSIVE, stage=Stage.COMPARE, message=message)
        return verdict

    def _floating(self, half: bool) -> Precision:
        return Precision(
            COARSE_FLOOR if half else FLOAT32_FLOOR, partial(self._lots, self._rounded[half], None)
        )

    def _quantized(self, run: Model, bits: int, simulation: Calls | None) -> Precision:
        generator, calls = torch.Generator().manual_seed(0), self._subject.calls
        jittered = self._jittered.setdefault(
            run,
            self._series(lambda _: run([[jitter(t, bits, generator) for t in inputs] for inputs in calls])),
        )
        # What the quantizer leaves alone runs in fp16, and ties are as free as ever.
        return Precision(COARSE_FLOOR, partial(self._lots, self._rounded[True], jittered), bits, simulation)

    def _series(self, run: Callable[[int], Sequence[Tensors]]) -> Series[Calls]:
        return Series(lambda trial: _for_judge(run(trial)), self._budget)

    def _lots(self, rounded: Series[Calls], jittered: Series[Calls] | None) -> Iterator[Trials[Calls]]:
        values = sum(output.values.size for outputs in self._reference for output in outputs)
        small = sum(self._subject.ops.values()) <= _SMALL_OPS and values <= _SMALL_VALUES
        counts = (_TRIALS_LARGE, _TRIALS_SMALL)[: 1 + small]
        for count in counts:
            yield Trials(rounded.first(count), jittered.first(count) if jittered else (), count == counts[-1])

    def _input_scale(self) -> float:
        floats = [t[t.isfinite()] for inputs in self._subject.calls for t in inputs if t.is_floating_point()]
        return max((float(t.abs().max()) for t in floats if t.numel()), default=0.0)


def _for_judge(calls: Sequence[Sequence[torch.Tensor | None]]) -> Calls:
    return [[_tensor(output) for output in outputs] for outputs in calls]


def _tensor(output: torch.Tensor | None) -> Tensor:
    if output is None:
        return Tensor(np.empty(0), "no tensor")
    dtype = str(output.dtype).removeprefix("torch.")
    if output.is_complex():
        output = torch.view_as_real(output.resolve_conj())
    elif output.dtype == torch.bfloat16:
        output = output.float()
    return Tensor(output.numpy(force=True), dtype)
