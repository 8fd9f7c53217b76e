"""What a flow is handed in the child, and the clock that announces each stage."""

import json
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from suite.core import torch_internals
from suite.flows.base import Flow, Tensors, precision_of
from suite.isolation.child import Send
from suite.pair.dequantized_weights import dequantizing_once
from suite.pair.evidence import Evidence
from suite.pair.judged_tensors import Outputs
from suite.pair.recipe_effects import RecipeEffects
from suite.pair.rewriting import RewrittenModel
from suite.pair.spec import PairRequest, artifacts_folder, device_for, options_for
from suite.records.cost import Cost
from suite.records.idle_entries import IdleCause, IdleEntry
from suite.records.inspection import LEAVE_OUT
from suite.records.recipe import AppliedRecipe
from suite.records.result import Stage
from suite.records.runs import Settings
from suite.sources.subject import Subject

_MAX_WARNINGS = 20


class Clock:
    """Tells the worker of each stage before it starts, and times the stages."""

    def __init__(self, send: Send, progress: Path | None = None) -> None:
        """`progress` is a file in which to keep the current stage, and the simulation's figures."""
        self.send = send
        self.stage = Stage.BUILD
        self.seconds: dict[str, float] = {}
        self._progress_file = progress
        self._simulated: Mapping[str, float] = {}
        self._stage_started = time.perf_counter()
        # A pair sets this once it has a lowered model to estimate. It is called after the verdict is sent.
        self.estimate: Callable[[], Cost] | None = None

    def enter(self, stage: Stage) -> None:
        """End the current stage's time, start this one's, and send both to the worker."""
        now = time.perf_counter()
        self.seconds[self.stage] = round(self.seconds.get(self.stage, 0.0) + now - self._stage_started, 3)
        self.stage = stage
        self._stage_started = now
        self.send(stage=stage, stage_seconds=self.seconds)

    def announce(self, stage: Stage) -> None:
        """Enter a stage, and mark its start in the log and in the progress file too."""
        self.enter(stage)
        os.write(2, f"\n[lowercheck] stage {stage}\n".encode())
        self.show_progress(self.stage)

    def show_simulated(self, figures: Mapping[str, float]) -> None:
        """Send the figures of the quantizer's simulation, and put them where the terminal finds them."""
        self._simulated = figures
        self.send(simulated=figures)
        self.show_progress(self.stage)

    def counting(self, calls: Sequence[Tensors]) -> Iterator[Tensors]:
        """Yield each call, and send how far along they are."""
        for number, inputs in enumerate(calls, 1):
            self.send(progress=f"running sample {number} of {len(calls)}")
            yield inputs
        self.send(progress="")

    def show_progress(self, activity: str) -> None:
        """Have the terminal show what the pair is doing."""
        if self._progress_file:
            with suppress(OSError):
                self._progress_file.write_text(json.dumps({"stage": activity, "simulated": self._simulated}))


class _SimulationGiven(BaseException):
    """Leaves a flow's `lower` as soon as it has given its simulation. No flow's `except` catches this."""

    def __init__(self, outputs: Sequence[Tensors]) -> None:
        self.outputs = outputs


class PairJob:
    """The `suite.Job` of one pair. That protocol describes the attributes and methods that a flow may use."""

    # Whether this job has the whole model, so that a recipe's entry that is idle here is idle everywhere.
    is_whole_model = True

    def __init__(
        self,
        request: PairRequest,
        flow: Flow,
        subject: Subject,
        evidence: Evidence,
        clock: Clock,
        recipe: AppliedRecipe,
    ) -> None:
        self.subject = subject
        self.evidence = evidence
        self.clock = clock
        self.is_model_file = request.pair.case.origin.is_model_file
        # This is called with the outputs of the quantizer's simulation, as soon as they are known.
        self.on_simulation: Callable[[Sequence[Tensors]], None] = lambda _: None

        self.soc = request.settings.soc
        self.folder = Path(tempfile.mkdtemp())
        self.calls = subject.calls
        self.calibration = subject.calibration
        self.onnx_model = subject.onnx_model
        self.fixed_dimensions = subject.fixed_dimensions
        self.already_quantized = subject.quantized_bits is not None
        self.recipe = recipe
        # What the flow lowers in place of the subject's own graph, if the recipe has rewrites.
        self.rewritten: RewrittenModel | None = None
        self.keep_artifacts = request.keep_artifacts
        self.device = device_for(flow, request.settings)
        self.verbose = request.verbose
        self.inspect_in = artifacts_folder() if request.inspect else None
        self.inspects_values = request.inspect == "values"
        self.leave_out = request.settings.flow_options.get(LEAVE_OUT, "") if request.inspect else ""
        self.mutated_inputs = subject.mutated_inputs
        self.mutated_buffers = subject.mutated_buffers

        self._requested_options = options_for(flow, request.settings)
        self._options: Mapping[str, str] = self._requested_options
        self._warnings: list[str] = []
        self._only_simulates = False

        evidence.on_measurable = self._send_accuracy
        self._send_ops_kept_on_cpu()
        self.recipe_effects = RecipeEffects(recipe, flow, came_quantized=self.already_quantized)
        self.recipe_misses({})
        if self.already_quantized and precision_of(flow).is_quantized and not subject.compiled:
            self._warn_of_own_quantization(flow, request.settings)

    def _send_accuracy(self, outputs: Outputs) -> None:
        """Send the backend's figures ahead of the verdict, so that they outlive a judge that is killed."""
        self.clock.send(accuracy=self.evidence.accuracy(outputs), metrics=self.evidence.metrics(outputs))

    def _show_simulated(self) -> None:
        """Show the simulation's figures now, since lowering and running may take minutes, or may crash."""
        try:
            self.clock.show_simulated(self.evidence.simulated_metrics())
        except Exception:
            # A postprocess that raises on these outputs does so again when they are judged. Raising here
            # would blame the quantizer.
            traceback.print_exc()

    def _send_ops_kept_on_cpu(self) -> None:
        """Name the ops of which the recipe keeps every node on the CPU. HTP cannot be at fault in those."""
        nodes_on_cpu = set(self.recipe.nodes("cpu"))
        if not nodes_on_cpu:
            return
        all_ops = {op for op, _ in self.subject.nodes.values()}
        ops_on_backend = {op for name, (op, _) in self.subject.nodes.items() if name not in nodes_on_cpu}
        self.clock.send(ops_kept_on_cpu=sorted(all_ops - ops_on_backend))

    @property
    def options(self) -> Mapping[str, str]:
        """Return the flow options in force. A flow may set others, and the result records what changed."""
        return self._options

    @options.setter
    def options(self, options: Mapping[str, str]) -> None:
        self._options = options
        self.clock.send(changed_options=dict(options.items() - self._requested_options.items()))

    def _warn_of_own_quantization(self, flow: Flow, settings: Settings) -> None:
        """Say what a quantized flow leaves undone for a model that came quantized."""
        bits = self.subject.quantized_bits
        if bits != precision_of(flow).activation_bits:
            self.warn(
                f"the model came quantized, and was run as it is and judged at {bits} bits, not as "
                f"{flow.precision}. To check {flow.precision}, give the float model"
            )
        if settings.calibration:
            self.warn("--calibration has no effect: the model came quantized, and keeps its own scales")

    def program(self) -> torch.export.ExportedProgram:
        program = (self.rewritten or self.subject).program
        assert program, "only a flow that sets takes_onnx gets an ONNX model"
        return torch_internals.copy_program(program)

    def use_rewritten(self, model: RewrittenModel) -> None:
        """Give the flow this model to lower, and have the result say so."""
        self.rewritten = model
        self.onnx_model = model.onnx_model
        self.warn(model.describe())

    def stage(self, name: str) -> None:
        self.clock.announce(Stage(name))

    def run_module(self, module: Any, calls: Sequence[Tensors]) -> list[Tensors]:
        with dequantizing_once(module):
            return self.subject.run_module(module, calls)

    def rung(self, name: str, outputs: Sequence[Tensors]) -> None:
        # A compiled file was not made from these intermediate models, so they say nothing of it.
        if not self.subject.compiled:
            self.evidence.add_rung(name, self.clock.stage, outputs)

    def simulation(
        self,
        run: Callable[[Sequence[Tensors]], Sequence[Tensors]],
        quantized: bool,  # noqa: FBT001 (`suite.Job` is public, and plug-in flows pass this by position)
    ) -> None:
        self.clock.send(quantized=quantized)
        outputs = self.evidence.add_simulation(run, quantized=quantized)
        if outputs is not None:
            self.on_simulation(outputs)
        if self._only_simulates:
            raise _SimulationGiven(outputs or run(self.calls))
        self._show_simulated()

    def quantizes_edges(self) -> bool:
        if self.recipe.precisions or not self.evidence.has_quantizable_edges():
            return False
        self.clock.send(quantized_edges=True)
        self.warn(
            "the quantizer takes no op of this model, so its float inputs were quantized, as the layers "
            "before it in a network would have them"
        )
        return True

    def recipe_misses(self, causes: Mapping[str, IdleCause]) -> None:
        effects = self.recipe_effects
        effects.add_unreached(causes)
        if self.is_whole_model:
            self.report_idle(effects.idle)

    def report_idle(self, idle_entries: Sequence[IdleEntry]) -> None:
        """Stop the run for an idle entry that is the user's mistake, and record any other in the result."""
        if idle_entries:
            self.recipe_effects.refuse(idle_entries)
            self.clock.send(idle_entries=idle_entries)
        for idle in idle_entries:
            self.warn(self.recipe_effects.describe(idle))

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            self.clock.send(warnings=self._warnings[:_MAX_WARNINGS])

    def cause(self, text: str) -> None:
        self.clock.send(cause=text)

    def simulate(self, flow: Flow) -> Sequence[Tensors]:
        """Return the outputs of a quantized flow's simulation, and compile nothing."""
        self._only_simulates = True
        try:
            flow.lower(self)
        except _SimulationGiven as stop:
            return stop.outputs
        finally:
            self._only_simulates = False
        raise RuntimeError(f"{flow.name} gave no simulation")
