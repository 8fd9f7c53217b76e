"""What a flow is handed in the child, and the clock that announces each stage."""

import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from suite.core import torch_internals
from suite.flows.base import Flow, Tensors, activation_bits
from suite.isolation.child import Send
from suite.pair.evidence import Evidence
from suite.pair.spec import PairRequest
from suite.records.recipe import AppliedRecipe
from suite.records.result import Stage
from suite.records.runs import Settings
from suite.sources.subject import Subject

_WARNINGS = 20


class Clock:
    """Announces each stage before it starts, in the log too, and times it."""

    def __init__(self, send: Send, progress: Path | None = None) -> None:
        self.send = send
        self.stage = Stage.BUILD
        self.seconds: dict[str, float] = {}
        self._progress, self._since = progress, time.perf_counter()

    def enter(self, stage: Stage) -> None:
        now = time.perf_counter()
        self.seconds[self.stage] = round(self.seconds.get(self.stage, 0.0) + now - self._since, 3)
        self.stage, self._since = stage, now
        self.send(stage=stage, stage_seconds=self.seconds)

    def announce(self, stage: Stage) -> None:
        self.enter(stage)
        os.write(2, f"\n[lowercheck] stage {stage}\n".encode())
        if self._progress:
            with suppress(OSError):
                self._progress.write_text(stage)


class Simulated(BaseException):
    """Leaves a flow's `lower` as soon as it has given its simulation."""

    def __init__(self, outputs: Sequence[Tensors]) -> None:
        self.outputs = outputs


class PairJob:
    """The `suite.Job` of one pair."""

    def __init__(
        self,
        request: PairRequest,
        flow: Flow,
        subject: Subject,
        evidence: Evidence,
        clock: Clock,
        recipe: AppliedRecipe,
    ) -> None:
        self.subject, self.evidence, self.clock = subject, evidence, clock
        self._warnings: list[str] = []
        self._only_simulates = False
        self.soc = request.settings.soc
        self._options: Mapping[str, str] = {
            key: value for key, value in request.settings.flow_options.items() if key in flow.options
        }
        self._given_options = self._options
        self.folder = Path(tempfile.mkdtemp())
        self.calls, self.calibration = subject.calls, subject.calibration
        self.onnx_model, self.fixed_dimensions = subject.onnx_model, subject.fixed_dimensions
        self.already_quantized = subject.quantized_bits is not None
        self.keep_artifacts, self.verbose = request.keep_artifacts, request.verbose
        self.mutated_inputs, self.mutated_buffers = subject.mutated_inputs, subject.mutated_buffers
        self.recipe = recipe
        self.is_model_file = request.pair.case.origin.is_model_file
        if on_cpu := set(recipe.nodes("cpu")):
            elsewhere = {op for name, (op, _) in subject.nodes.items() if name not in on_cpu}
            clock.send(ops_kept_on_cpu=sorted({op for op, _ in subject.nodes.values()} - elsewhere))
        self.inspect_in, self.inspects_values = None, request.inspect == "values"
        if request.inspect:
            self.inspect_in = Path(tempfile.gettempdir(), "artifacts")
            self.inspect_in.mkdir(exist_ok=True)
        self.on_simulation: Callable[[Sequence[Tensors]], None] = lambda _: None
        if self.already_quantized and activation_bits(flow.precision) and not subject.compiled:
            self._warn_of_own_quantization(flow, request.settings)

    @property
    def options(self) -> Mapping[str, str]:
        """The flow options in force. A flow that has to change one sets them, and the result records it."""
        return self._options

    @options.setter
    def options(self, options: Mapping[str, str]) -> None:
        self._options = options
        self.clock.send(changed_options=dict(options.items() - self._given_options.items()))

    def _warn_of_own_quantization(self, flow: Flow, settings: Settings) -> None:
        """Say what a quantized flow leaves undone for a model that came quantized."""
        bits = self.subject.quantized_bits
        if bits != activation_bits(flow.precision):
            self.warn(
                f"the model came quantized, and was run as it is and judged at {bits} bits, not as "
                f"{flow.precision}. To check {flow.precision}, give the float model"
            )
        if settings.calibration:
            self.warn("--calibration has no effect: the model came quantized, and keeps its own scales")

    def program(self) -> torch.export.ExportedProgram:
        assert self.subject.program, "only a flow that sets takes_onnx gets an ONNX model"
        return torch_internals.copy_program(self.subject.program)

    def stage(self, name: str) -> None:
        self.clock.announce(Stage(name))

    def run_module(self, module: Any, calls: Sequence[Tensors]) -> list[Tensors]:
        return self.subject.run_module(module, calls)

    def rung(self, name: str, outputs: Sequence[Tensors]) -> None:
        if not self.subject.compiled:
            self.evidence.add_rung(name, self.clock.stage, outputs)

    def simulation(self, run: Callable[[Sequence[Tensors]], Sequence[Tensors]], quantized: bool) -> None:
        self.clock.send(quantized=quantized)
        if (outputs := self.evidence.add_simulation(run, quantized)) is not None:
            self.on_simulation(outputs)
        if self._only_simulates:
            raise Simulated(outputs or run(self.calls))

    def quantizes_edges(self) -> bool:
        if wanted := not self.recipe.precisions and self.evidence.has_quantizable_edges():
            self.clock.send(quantized_edges=True)
            self.warn(
                "the quantizer takes no op of this model, so its float inputs were quantized, as the layers "
                "before it in a network would have them"
            )
        return wanted

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            self.clock.send(warnings=self._warnings[:_WARNINGS])

    def cause(self, text: str) -> None:
        self.clock.send(cause=text)

    def simulate(self, flow: Flow) -> Sequence[Tensors]:
        """The outputs of a quantized flow's simulation. Nothing is compiled."""
        self._only_simulates = True
        try:
            flow.lower(self)
        except Simulated as stop:
            return stop.outputs
        finally:
            self._only_simulates = False
        raise RuntimeError(f"{flow.name} gave no simulation")
