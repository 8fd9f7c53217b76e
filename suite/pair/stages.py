"""Runs in the child: takes one pair through its stages, and sends what it learns as it goes."""

import os
import shutil
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.core import torch_internals
from suite.core.errors import UsageError
from suite.flows import flow_named
from suite.flows.base import Flow, Lowered, Runner, Skip, Tensors, activation_bits
from suite.isolation.child import Send
from suite.pair import heap
from suite.pair.evidence import Evidence
from suite.pair.spec import PairRequest
from suite.records.result import Stage, Status
from suite.sources import dependencies
from suite.sources.jobs import load_subject
from suite.sources.subject import Subject, copies, tensors_of

_TRACEBACK_CHARS = 16_000
_EXCEPTION_CHARS = 8_000
_UNWRITTEN = "The backend reads memory that nobody wrote: its answer follows what the heap held before."
_UNWRITTEN_BUFFER = (
    "The delegate never initialises a mutated buffer that it owns, such as a KV cache. "
    "Keep the buffer outside it with --flow-option skip_mutable_buffer=1."
)

_Outputs = list[list[torch.Tensor | None]]


class _Clock:
    """Announces each stage before it starts, in the log too, and times it."""

    def __init__(self, send: Send) -> None:
        self.send = send
        self.stage = Stage.BUILD
        self.seconds: dict[str, float] = {}
        self._since = time.perf_counter()

    def enter(self, stage: Stage) -> None:
        now = time.perf_counter()
        self.seconds[self.stage] = round(self.seconds.get(self.stage, 0.0) + now - self._since, 3)
        self.stage, self._since = stage, now
        self.send(stage=stage, stage_seconds=self.seconds)

    def announce(self, stage: Stage) -> None:
        self.enter(stage)
        os.write(2, f"\n[lowercheck] stage {stage}\n".encode())


class _Job:
    """The `suite.Job` that a flow is handed."""

    def __init__(
        self, request: PairRequest, flow: Flow, subject: Subject, evidence: Evidence, clock: _Clock
    ) -> None:
        self._subject, self._evidence, self._clock = subject, evidence, clock
        self._warnings: list[str] = []
        self.soc = request.settings.soc
        self.options: Mapping[str, str] = {
            key: value for key, value in request.settings.flow_options.items() if key in flow.options
        }
        self.folder = Path(tempfile.mkdtemp())
        self.calls, self.calibration = subject.calls, subject.calibration
        self.onnx_model, self.fixed_dimensions = subject.onnx_model, subject.fixed_dimensions
        self.already_quantized = subject.quantized_bits is not None
        self.keep_artifacts, self.verbose = request.keep_artifacts, request.verbose
        self.mutated_inputs, self.mutated_buffers = subject.mutated_inputs, subject.mutated_buffers

    def program(self) -> torch.export.ExportedProgram:
        assert self._subject.program, "only a flow that sets takes_onnx gets an ONNX model"
        return torch_internals.copy_program(self._subject.program)

    def stage(self, name: str) -> None:
        self._clock.announce(Stage(name))

    def run_module(self, module: Any, calls: Sequence[Tensors]) -> list[Tensors]:
        return self._subject.run_module(module, calls)

    def rung(self, name: str, outputs: Sequence[Tensors]) -> None:
        self._evidence.add_rung(name, self._clock.stage, outputs)

    def simulation(self, run: Callable[[Sequence[Tensors]], Sequence[Tensors]], quantized: bool) -> None:
        self._clock.send(quantized=quantized)
        self._evidence.add_simulation(run, quantized)

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.append(message)
            self._clock.send(warnings=self._warnings[:20])


def run(request: PairRequest, send: Send) -> None:
    clock = _Clock(send)
    try:
        fields = _run(request, clock)
    except Skip as reason:
        fields = {"status": Status.SKIP, "message": str(reason)}
    except UsageError as error:
        fields = {"status": Status.INVALID, "message": str(error)}
    except Exception as error:
        traceback.print_exc()
        fields = {
            "status": Status.INVALID if clock.stage in (Stage.BUILD, Stage.REFERENCE) else Status.ERROR,
            "exceptions": _chain(error),
            "python_stack": traceback.format_exc()[-_TRACEBACK_CHARS:],
        }
    clock.enter(clock.stage)
    send(**fields)


def _run(request: PairRequest, clock: _Clock) -> dict[str, Any]:
    flow, case = flow_named(request.pair.flow), request.pair.case
    clock.announce(Stage.BUILD)
    if case.origin.holds_onnx and not flow.takes_onnx:
        raise Skip(f"{flow.name} starts from a PyTorch model, and this is an ONNX file")
    with dependencies.recorded(case.origin.file, clock.send):
        subject = load_subject(case, request.settings)
        clock.announce(Stage.REFERENCE)
        reference = subject.reference(flow.keeps_state)
    evidence = Evidence(subject, reference, flow.precision, flow.error_model, request.seconds)

    clock.announce(Stage.EXPORT)
    subject.export()
    clock.send(graph_ops=subject.ops, quantized=subject.quantized_bits is not None)
    job = _Job(request, flow, subject, evidence, clock)
    for warning in subject.warnings:
        job.warn(warning)
    if activation_bits(flow.precision) and case.dtype == "float16":
        raise Skip("quantization starts from a float32 model")
    if subject.program:
        job.rung("exported graph", job.run_module(subject.program.module(check_guards=False), subject.calls))

    lowered = flow.lower(job)
    clock.send(
        delegated_ops=lowered.delegated_ops,
        fallback_ops=lowered.fallback_ops,
        partitions=lowered.partitions,
        artifact_bytes=lowered.artifact.stat().st_size,
    )
    if request.keep_artifacts:
        _keep(lowered, subject.calls, reference)

    clock.announce(Stage.LOAD)
    if request.settings.compile_only or case.compile_only:
        flow.load(job, lowered)
        return {"status": Status.COMPILED, "stage": None}
    with heap.filled(heap.POISON):
        runner = flow.load(job, lowered)
        clock.announce(Stage.RUN)
        outputs = _outputs(runner, subject.calls)
        # While it lives, a second load would share its memory.
        del runner

    clock.announce(Stage.COMPARE)
    # The judge's trials have a limit of their own, so that they cannot turn a verdict into a timeout.
    clock.send(extra_seconds=2 * request.seconds)
    verdict = evidence.judge(outputs)
    for warning in verdict.warnings:
        job.warn(warning)
    fell_back = lowered.fallback_ops or not (lowered.delegated_ops or lowered.partitions or flow.control)
    fields: dict[str, Any] = {
        "status": Status.FALLBACK if verdict.status is Status.PASS and fell_back else verdict.status,
        "stage": verdict.stage,
        "rung": verdict.rung,
        "message": verdict.message,
        "outputs": verdict.outputs,
    }
    if (verdict.status, verdict.stage) == (Status.MISMATCH, Stage.RUN):
        clock.send(**fields)
        if _reads_unwritten_memory(lambda: _outputs(flow.load(job, lowered), subject.calls), outputs):
            keeps_buffers = any(output is None for output in outputs[0])
            fields |= {"unwritten_memory": True, "hint": _UNWRITTEN_BUFFER if keeps_buffers else _UNWRITTEN}
            fields["message"] = f"{verdict.message}; it reads uninitialised memory"
    return fields


def _outputs(runner: Runner, calls: Sequence[Tensors]) -> _Outputs:
    return [[_own(output) for output in runner(copies(inputs))] for inputs in calls]


def _reads_unwritten_memory(run: Callable[[], _Outputs], poisoned: _Outputs) -> bool:
    """Whether the answer is steady on a heap of zeros, and is another than on the poisoned one."""

    def as_bytes(outputs: _Outputs) -> list[bytes]:
        return [each.reshape(-1).view(torch.uint8).numpy().tobytes() for each in tensors_of(outputs)]

    with suppress(Exception), heap.filled(heap.ZEROS):
        return as_bytes(poisoned) != (first := as_bytes(run())) and first == as_bytes(run())
    return False


def _own(output: torch.Tensor | None) -> torch.Tensor | None:
    """A copy, since a backend may write the next call's output in the same place."""
    return output.detach().clone() if isinstance(output, torch.Tensor) else None


def _chain(error: BaseException | None) -> list[str]:
    """The exception and its causes, the outermost first."""
    chain: list[str] = []
    while error and len(chain) < 10:
        chain.append(f"{type(error).__name__}: {error}"[:_EXCEPTION_CHARS])
        error = error.__cause__
    return chain


def _keep(lowered: Lowered, calls: Sequence[Tensors], reference: Sequence[Tensors]) -> None:
    """The first call's tensors: as .npz for Python, and as the raw files that device runners read."""
    folder = Path(tempfile.gettempdir(), "artifacts")
    folder.mkdir()
    for file in lowered.artifact.parent.glob(f"{lowered.artifact.name}*"):
        shutil.copy(file, folder)
    for kind, tensors in (("input", calls[0]), ("reference", reference[0])):
        arrays = {f"{kind}_{i}": tensor.numpy() for i, tensor in enumerate(tensors)}
        np.savez(folder / f"{kind}s.npz", **arrays)
        for name, array in arrays.items():
            array.tofile(folder / f"{name}.raw")
    (folder / "input_list.txt").write_text(" ".join(f"input_{i}.raw" for i in range(len(calls[0]))) + "\n")
