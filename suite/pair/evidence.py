"""Runs in the child: gathers each rung's outputs, and hands them to the judge with the right precision."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from suite.flows.base import Tensors, activation_bits
from suite.judge import Calls, Precision, Rung, Tensor, Verdict, judge
from suite.judge.rounding import jitter
from suite.pair.subject import Subject
from suite.result import Stage, Status

Model = Callable[[Sequence[Tensors]], Sequence[Tensors]]

# Many trials find each decision that rounding can flip. A large network costs more, and averages anyway.
_SMALL_OPS, _SMALL_VALUES = 100, 1_000_000
_TRIALS_SMALL, _TRIALS_LARGE = 17, 3


class Evidence:
    def __init__(self, subject: Subject, reference: Sequence[Tensors], precision: str) -> None:
        self._subject = subject
        self._reference = _for_judge(reference)
        self._precision = precision
        self._rungs: list[tuple[str, Stage, Calls]] = []
        self._simulation: tuple[Model, Calls] | None = None
        self._rounded = cache(self._rounding_trials)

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
            trials = partial(self._quantization_trials, subject.run, subject.quantized_bits)
            on_cpu = on_backend = Precision.quantized(subject.quantized_bits, trials, None)
        else:
            on_cpu = self._floating(subject.uses_half)
            on_backend = self._floating(subject.uses_half or self._precision != "fp32")

        rungs = [Rung(name, stage, calls, on_cpu) for name, stage, calls in self._rungs]
        if bits and self._simulation:
            run, simulated = self._simulation
            rungs.append(Rung("quantizer's simulation", Stage.QUANTIZE, simulated, None))
            on_backend = Precision.quantized(bits, partial(self._quantization_trials, run, bits), simulated)
        names = subject.output_names
        buffers = range(len(names) - len(subject.mutated_buffers), len(names))
        hidden = {i for i, output in enumerate(outputs[0]) if output is None and i in buffers}
        rungs.append(Rung("backend", Stage.RUN, _for_judge(outputs), on_backend, hidden))

        verdict = judge(names, self._reference, rungs, self._input_scale())
        if verdict.status is Status.MISMATCH:
            return verdict
        if bits and not (self._simulation or subject.quantized_bits):
            message = f"the quantizer quantized nothing, so this run says nothing of {self._precision}"
            return replace(verdict, status=Status.INCONCLUSIVE, stage=Stage.QUANTIZE, message=message)
        if hidden and not subject.shows_state:
            message = (
                f"{names[min(hidden)]} is inside the backend, and no later call shows it; add more_inputs"
            )
            return replace(verdict, status=Status.INCONCLUSIVE, stage=Stage.COMPARE, message=message)
        return verdict

    def _floating(self, half: bool) -> Precision:
        return Precision.floating(half, partial(self._rounded, half))

    def _trials(self, run: Callable[[int], Sequence[Tensors]]) -> list[Calls]:
        """A trial that raises explains no error, which leaves the bound as tight as it was."""
        trials = []
        values = sum(output.values.size for outputs in self._reference for output in outputs)
        small = sum(self._subject.ops.values()) <= _SMALL_OPS and values <= _SMALL_VALUES
        for trial in range(_TRIALS_SMALL if small else _TRIALS_LARGE):
            try:
                trials.append(_for_judge(run(trial)))
            except Exception:
                traceback.print_exc()
                break
        return trials

    def _rounding_trials(self, half: bool) -> list[Calls]:
        return self._trials(partial(self._subject.run_rounded, half))

    def _quantization_trials(self, run: Model, bits: int) -> list[Calls]:
        generator = torch.Generator().manual_seed(0)
        calls = self._subject.calls
        jittered = self._trials(
            lambda _: run([[jitter(t, bits, generator) for t in inputs] for inputs in calls])
        )
        # What the quantizer leaves alone runs in fp16, and ties are as free as ever.
        return [*jittered, *self._rounded(True)]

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
