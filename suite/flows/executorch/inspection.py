"""Watches an ExecuTorch lowering: what each pass does to the answer, and what the builders give QNN."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx.passes.infra.pass_base import PassResult

from suite.core.files import write_whole
from suite.flows import graphs, htp, versions
from suite.flows.base import Job
from suite.flows.executorch import KEEPING_WHOLE, internals
from suite.flows.executorch.answers import GraphEvaluator, change_between
from suite.flows.executorch.optional_parts import OptionalParts, root_of
from suite.judge.on_cpu import worst_sqnr
from suite.records.codec import plain
from suite.records.inspection import INSPECTION_FILE, Inspection, QnnOp
from suite.records.result import EXACT_DB, Stage

# These passes change the answer on purpose. They take quantization out of the graph, put it at the edges, or
# move the channels last.
_ON_PURPOSE = ("FoldQDQ", "InsertIOQDQ", "LayoutTransform", "BuildQuantIo", "InsertRequantize", "TagQuantIO")
# A constant with more values than this is shown by its digest.
_SHOWN_VALUES = 6


class _DescribedTensor(NamedTuple):
    """A QNN tensor with its description. Holding the tensor keeps its id unique."""

    tensor: Any
    text: str
    scale: str


class Inspector:
    """Watches every lowering in this process from the moment it is made, and saves what it sees.

    Watching replaces private names, so on other releases than it was written for it only warns.
    """

    def __init__(self, job: Job, *, uses_qnn: bool) -> None:
        self._job = job
        self._inspection = Inspection()
        self._evaluator = GraphEvaluator(job.calls[0] if job.calls else ())
        self._stage = Stage.QUANTIZE
        self._in_a_pass = False
        # With its channels last, a graph means something else on the CPU, and may read past a tensor there.
        self._channels_last = False
        # Each QNN tensor, by its id.
        self._qnn_tensors: dict[int, _DescribedTensor] = {}
        self._parts = OptionalParts(self._inspection, job.leave_out)

        self._watches_passes = self._may_watch("passes", internals.PASS_WATCH_WRITTEN_FOR)
        if self._watches_passes:
            internals.watch_passes(self._run_pass, self._evaluator.add_program)
        if uses_qnn:
            self._inspection.builders = internals.builders()
            if self._may_watch("builders", internals.BUILDER_WATCH_WRITTEN_FOR):
                internals.watch_builders(self._measure_partition, self._record_tensor, self._record_ops)
                internals.watch_quantizer(self._parts.keeps_annotator, self._keeps_observer)
            if job.leave_out == KEEPING_WHOLE.name:
                internals.keep_no_op_whole()

    def enter(self, stage: Stage) -> None:
        """Count the passes from now on as this stage's."""
        self._stage = stage
        self._save()

    def _may_watch(self, parts: str, written_for: Mapping[str, str]) -> bool:
        """Tell whether the releases in `written_for` are installed, and warn if they are not."""
        if versions.are_installed(written_for):
            return True
        releases = " and ".join(f"{package} {series}" for package, series in written_for.items())
        self._job.warn(
            f"ExecuTorch's {parts} were not watched, since lowercheck can do so only with {releases}"
        )
        return False

    def _keeps_observer(self, observer: type) -> bool:
        count_before = len(self._inspection.optional_parts)
        is_kept = self._parts.keeps_observer(observer)
        if len(self._inspection.optional_parts) > count_before:
            # The observer may raise in the calibration, before any pass has saved the inspection again.
            self._save()
        return is_kept

    def _save(self) -> None:
        assert self._job.inspect_in
        write_whole(self._job.inspect_in / INSPECTION_FILE, json.dumps(plain(self._inspection)))

    def _run_pass(self, definition: Any, module: torch.fx.GraphModule, run: Callable[[], Any]) -> Any:
        """Run a pass on `module`, and return its result. `definition` is the pass's class or function."""
        # A pass inside another is a part of that one.
        if self._in_a_pass or self._stage is Stage.SERIALIZE:
            return run()
        if self._parts.is_left_out(definition):
            return PassResult(module, modified=False)
        self._in_a_pass = True
        try:
            return self._run_and_record(definition, module, run)
        finally:
            self._in_a_pass = False
            if self._job.inspects_values:
                self._save()

    def _run_and_record(self, definition: Any, module: torch.fx.GraphModule, run: Callable[[], Any]) -> Any:
        """Run a pass, and record whether it changed the graph, and whether it changed the graph's answer."""
        name, root = definition.__name__, root_of(definition)
        self._inspection.unfinished = root
        checks_answer = self._job.inspects_values and name not in _ON_PURPOSE and not self._channels_last
        structure_before = _structure(module)
        answer_before = self._evaluator.answer(module) if checks_answer else None
        if self._job.inspects_values:
            # If the pass kills the process, the saved file names it as unfinished.
            self._save()

        result = run()

        module = getattr(result, "graph_module", module)
        changed_graph = _structure(module) != structure_before
        if isinstance(result, torch.export.ExportedProgram):
            self._evaluator.add_program(result)
        elif root.owner != "pytorch":
            self._inspection.passes[name] = self._inspection.passes.get(name, False) or changed_graph
        if name == "LayoutTransform" and changed_graph:
            self._channels_last = True
        change, kept_answer = None, False
        if isinstance(answer_before, list):
            answer_after = self._evaluator.answer(module)
            change = change_between(answer_before, answer_after, root, self._stage)
            kept_answer = answer_after is not None and not change
        if change:
            self._inspection.changes.append(change)
        if (changed_graph or change) and root.whole and name not in _ON_PURPOSE:
            self._parts.add_pass(definition, kept_answer=kept_answer)
        self._inspection.unfinished = None
        return result

    def _measure_partition(self, module: torch.fx.GraphModule) -> None:
        """Record how much a partition's graph loses when it is run on the CPU in fp16."""
        # Only the passes show which weights a graph has, and whether its channels were moved.
        if not (self._job.inspects_values and self._watches_passes) or self._channels_last:
            return
        exact = self._evaluator.answer(module)
        rounded = self._evaluator.answer(module, in_fp16=True)
        if isinstance(exact, list) and isinstance(rounded, list):
            self._inspection.half_db = min(worst_sqnr(exact, rounded), self._inspection.half_db or EXACT_DB)

    def _record_tensor(
        self,
        tensor: Any,
        dtype: int,
        quantization: Mapping[str, Any],
        shape: Sequence[int],
        data: np.ndarray | None,
    ) -> None:
        """Describe a tensor that a builder has defined. Only a constant has `data`."""
        text = htp.tensor_text(dtype, shape)
        if data is not None:
            text += f" = {_values_text(data)}"
        self._qnn_tensors[id(tensor)] = _DescribedTensor(tensor, text, _scale_text(quantization))

    def _record_ops(self, ops: Sequence[Any]) -> None:
        """Save the QNN ops of one partition, unless one of them has a tensor that was not seen."""
        with suppress(KeyError):
            self._inspection.qnn += [self._describe(op) for op in ops]
        self._save()

    def _describe(self, op: Any) -> QnnOp:
        inputs = [self._qnn_tensors[id(tensor)] for tensor in op.inputs]
        outputs = [self._qnn_tensors[id(tensor)] for tensor in op.outputs]
        return QnnOp(
            type=op.kind,
            params={name: htp.value_text(np.asarray(value).tolist()) for name, value in op.params.items()},
            inputs=[tensor.text for tensor in inputs],
            outputs=[tensor.text for tensor in outputs],
            builder=graphs.package_path(op.file),
            input_scales=[tensor.scale for tensor in inputs],
            output_scales=[tensor.scale for tensor in outputs],
        )


def _scale_text(quantization: Mapping[str, Any]) -> str:
    if "scale" in quantization and "offset" in quantization:
        return htp.scale_text(float(quantization["scale"]), int(quantization["offset"]))
    return htp.MANY_SCALES if quantization else ""


def _structure(module: torch.fx.GraphModule) -> list[Any]:
    """Return each node's operator and number of arguments, which show whether a pass changed a graph."""
    return [(node.target, len(node.args)) for node in module.graph.nodes if node.op == "call_function"]


def _values_text(data: np.ndarray) -> str:
    if data.size <= _SHOWN_VALUES:
        return htp.value_text(data.tolist())
    return hashlib.sha256(data.tobytes()).hexdigest()[:6]
