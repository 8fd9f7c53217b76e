"""Watches an ExecuTorch lowering: what each pass does to the answer, and what the builders give QNN."""

import hashlib
import inspect
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from suite.core import torch_internals
from suite.core.files import write_whole
from suite.flows import graphs, htp
from suite.flows.base import Job
from suite.flows.executorch import internals
from suite.records.codec import plain
from suite.records.inspection import INSPECTION_FILE, Inspection, PassChange, QnnOp, Root
from suite.records.result import EXACT_DB, Problem, Stage

# These take quantization out of the graph, put it at the edges, or move the channels last.
_ON_PURPOSE = ("FoldQDQ", "InsertIOQDQ", "LayoutTransform", "BuildQuantIo", "InsertRequantize", "TagQuantIO")
_SAME_DB = 70.0
_SHOWN_VALUES = 6

Answer = Sequence[torch.Tensor] | Exception | None


class _Run(torch.fx.Interpreter):
    """Leaves the graph's own state as it was."""

    half = False

    def get_attr(self, *arguments: Any) -> Any:
        value = super().get_attr(*arguments)
        return value.clone() if isinstance(value, torch.Tensor) else value

    def run_node(self, node: torch.fx.Node) -> Any:
        result = super().run_node(node)
        return torch_internals.pytree.tree_map_only(torch.Tensor, _in_half, result) if self.half else result


class Inspector:
    """Once made, it watches until the child ends."""

    def __init__(self, job: Job, control: bool) -> None:
        self._job, self._seen = job, Inspection()
        self._stage, self._busy = Stage.QUANTIZE, False
        # With its channels last, a graph means something else on the CPU, and may read past a tensor there.
        self._channels_last = False
        self._programs: list[torch.export.ExportedProgram] = []
        self._values: dict[str, Any] = {}
        self._tensors: dict[int, tuple[Any, str]] = {}
        internals.watch_passes(self._pass, self._programs.append)
        if not control:
            self._seen.builders = internals.builders()
            internals.watch_builders(self._partition, self._tensor, self._built)

    def enter(self, stage: Stage) -> None:
        self._stage = stage
        self._save()

    def _save(self) -> None:
        assert self._job.inspect_in
        write_whole(self._job.inspect_in / INSPECTION_FILE, json.dumps(plain(self._seen)))

    def _pass(self, what: Any, module: torch.fx.GraphModule, run: Callable[[], Any]) -> Any:
        """`what` is the pass's class or function. A pass inside another is a part of that one."""
        if self._busy or self._stage is Stage.SERIALIZE:
            return run()
        name, file = what.__name__, graphs.package_path(inspect.getfile(inspect.unwrap(what)))
        owner = {"torch": "pytorch"}.get(package := file.partition("/")[0], package)
        root = Root(f"the pass `{name}` in `{file}`", owner, whole=owner != "pytorch")
        checked = self._job.inspects_values and name not in _ON_PURPOSE and not self._channels_last
        self._busy, self._seen.unfinished = True, root
        try:
            layout, before = _layout(module), self._answer(module) if checked else None
            if self._job.inspects_values:
                self._save()
            result = run()
            module = getattr(result, "graph_module", module)
            if isinstance(result, torch.export.ExportedProgram):
                self._programs.append(result)
            elif owner != "pytorch":
                self._seen.passes[name] = self._seen.passes.get(name, False) or _layout(module) != layout
            self._channels_last |= name == "LayoutTransform" and _layout(module) != layout
            if isinstance(before, list) and (change := _change(before, self._answer(module))):
                self._seen.changes.append(PassChange(root=root, stage=self._stage, **change))
            self._seen.unfinished = None
        finally:
            self._busy = False
            if self._job.inspects_values:
                self._save()
        return result

    def _answer(self, module: torch.fx.GraphModule, half: bool = False) -> Answer:
        """None where the graph's inputs are not known."""
        with torch_internals.real_tensors(), torch.no_grad():
            if (inputs := self._inputs(module)) is None:
                return None
            run = _Run(module, garbage_collect_values=False)
            run.half, run.extra_traceback = half, False
            try:
                outputs = run.run(*inputs, enable_io_processing=False)
            except Exception as error:
                return error
        if not half:
            # A partition's inputs have the names of the nodes that made them.
            self._values |= {node.name: value for node, value in run.env.items()}
        return [
            each for each in torch_internals.pytree.tree_leaves(outputs) if isinstance(each, torch.Tensor)
        ]

    def _inputs(self, module: torch.fx.GraphModule) -> list[torch.Tensor] | None:
        state: dict[str, Any] = {}
        for program in {id(each): each for each in self._programs[-200:]}.values():
            stored = {**program.state_dict, **program.constants}
            specs = program.graph_signature.input_specs
            state |= {each.arg.name: stored[each.target] for each in specs if each.target in stored}
        nodes = module.graph.find_nodes(op="placeholder")
        free = [node.name for node in nodes if node.name not in state]
        given = dict(zip(free, self._job.calls[0], strict=False)) if not {*free} & {*self._values} else {}
        inputs = []
        for node in nodes:
            value, declared = (self._values | given | state).get(node.name), node.meta.get("val")
            if not isinstance(value, torch.Tensor):
                return None
            if isinstance(declared, torch.Tensor) and all(isinstance(each, int) for each in declared.shape):
                if value.numel() != declared.numel():
                    return None
                value = value.reshape(declared.shape).to(declared.dtype)
            inputs.append(value.detach().clone())
        return inputs

    def _partition(self, module: torch.fx.GraphModule) -> None:
        if self._job.inspects_values and not self._channels_last:
            exact, half = self._answer(module), self._answer(module, half=True)
            if isinstance(exact, list) and isinstance(half, list):
                self._seen.half_db = min(_level(exact, half), self._seen.half_db or EXACT_DB)

    def _tensor(self, tensor: Any, dtype: int, shape: Sequence[int], data: np.ndarray | None) -> None:
        text = htp.tensor_text(dtype, shape)
        if data is not None:
            digest = hashlib.sha256(data.tobytes()).hexdigest()[:6]
            text += f" = {htp.value_text(data.tolist()) if data.size <= _SHOWN_VALUES else digest}"
        self._tensors[id(tensor)] = tensor, text

    def _built(self, ops: Sequence[Any]) -> None:
        with suppress(KeyError):
            self._seen.qnn += [
                QnnOp(
                    type=op.kind,
                    params={
                        name: htp.value_text(np.asarray(each).tolist()) for name, each in op.params.items()
                    },
                    inputs=[self._tensors[id(each)][1] for each in op.inputs],
                    outputs=[self._tensors[id(each)][1] for each in op.outputs],
                    builder=graphs.package_path(op.file),
                )
                for op in ops
            ]
        self._save()


def _in_half(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.half().float() if tensor.dtype == torch.float32 else tensor


def _layout(module: torch.fx.GraphModule) -> list[Any]:
    return [(node.target, len(node.args)) for node in module.graph.nodes if node.op == "call_function"]


def _change(before: Sequence[torch.Tensor], after: Answer) -> dict[str, Any] | None:
    if isinstance(after, Exception):
        return {"kind": "raises", "raised": str(after).partition("\n")[0][:200]}
    # Functionalizing a graph adds an output for each tensor that it mutates.
    if after is None or len(after) != len(before):
        return None
    pairs = list(zip(before, after, strict=True))
    if any(old.numel() != new.numel() for old, new in pairs):
        return {"kind": Problem.SHAPE}
    if (level := _level(before, after)) < _SAME_DB:
        return {"kind": Problem.VALUES, "sqnr_db": level}
    if any(old.shape != new.shape for old, new in pairs):
        return {"kind": Problem.SHAPE, "sqnr_db": level}
    return {"kind": Problem.DTYPE, "sqnr_db": level} if any(a.dtype != b.dtype for a, b in pairs) else None


def _level(right: Sequence[torch.Tensor], others: Sequence[torch.Tensor]) -> float:
    levels = [EXACT_DB]
    for pair in zip(right, others, strict=True):
        due, got = ((torch.view_as_real(e) if e.is_complex() else e).double().flatten() for e in pair)
        error = torch.where((due == got) | (due.isnan() & got.isnan()), 0.0, got - due).norm()
        if error != 0:
            level = 20 * torch.log10(due[due.isfinite()].norm() / error)
            levels.append(float(level.nan_to_num(-EXACT_DB).clamp(-EXACT_DB, EXACT_DB)))
    return min(levels)
