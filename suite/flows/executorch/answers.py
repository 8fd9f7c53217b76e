"""Runs the graphs inside an ExecuTorch lowering on the CPU, to see whether a pass changed the answer."""

from typing import Any

import torch

from suite.core import torch_internals
from suite.flows.base import Tensors
from suite.judge.on_cpu import SAME_IN_FLOAT32_DB, worst_sqnr
from suite.records.inspection import PassChange, Root
from suite.records.result import Problem, Stage

# Only this many of the latest programs are searched for a graph's weights.
_RECENT_PROGRAMS = 200
_RAISED_CHARS = 200

# A graph's output tensors, or what it raised, or None if its inputs are not known.
Answer = list[torch.Tensor] | Exception | None


class _StatelessInterpreter(torch.fx.Interpreter):
    """Runs a graph on copies of its attributes, so that the graph's own state stays as it was."""

    def __init__(self, module: torch.fx.GraphModule, *, in_fp16: bool) -> None:
        super().__init__(module, garbage_collect_values=False)
        self.extra_traceback = False
        self._in_fp16 = in_fp16

    def get_attr(self, *arguments: Any) -> Any:
        value = super().get_attr(*arguments)
        return value.clone() if isinstance(value, torch.Tensor) else value

    def run_node(self, node: torch.fx.Node) -> Any:
        result = super().run_node(node)
        if self._in_fp16:
            return torch_internals.pytree.tree_map_only(torch.Tensor, _rounded_to_fp16, result)
        return result


class GraphEvaluator:
    """Runs any graph of one lowering, and finds the graph's inputs by their names."""

    def __init__(self, model_inputs: Tensors) -> None:
        self._model_inputs = model_inputs
        self._programs: list[torch.export.ExportedProgram] = []
        # The value of each node in the graphs that were run so far, by the node's name.
        self._node_values: dict[str, Any] = {}

    def add_program(self, program: torch.export.ExportedProgram) -> None:
        """Note a program of this lowering, since later graphs may take its weights as inputs."""
        self._programs.append(program)

    def answer(self, module: torch.fx.GraphModule, *, in_fp16: bool = False) -> Answer:
        """Run a graph on the CPU. With `in_fp16`, each node's value is rounded to fp16."""
        with torch_internals.real_tensors(), torch.no_grad():
            inputs = self._inputs_of(module)
            if inputs is None:
                return None
            interpreter = _StatelessInterpreter(module, in_fp16=in_fp16)
            try:
                outputs = interpreter.run(*inputs, enable_io_processing=False)
            except Exception as error:
                return error
        if not in_fp16:
            # A partition's inputs have the names of the nodes that made them.
            self._node_values |= {node.name: value for node, value in interpreter.env.items()}
        return [
            leaf for leaf in torch_internals.pytree.tree_leaves(outputs) if isinstance(leaf, torch.Tensor)
        ]

    def _inputs_of(self, module: torch.fx.GraphModule) -> list[torch.Tensor] | None:
        """Return a value for each of a graph's inputs, or None if any is not known."""
        placeholders = module.graph.find_nodes(op="placeholder")
        weights = self._weights()
        other_names = [node.name for node in placeholders if node.name not in weights]
        known_values = dict(self._node_values)
        if known_values.keys().isdisjoint(other_names):
            # No earlier graph had these names, so they are new names for the model's own inputs.
            known_values.update(zip(other_names, self._model_inputs, strict=False))
        known_values |= weights

        inputs = []
        for node in placeholders:
            value = _as_declared(known_values.get(node.name), node.meta.get("val"))
            if value is None:
                return None
            inputs.append(value.detach().clone())
        return inputs

    def _weights(self) -> dict[str, Any]:
        """Return the parameters, buffers and constants of the latest programs, by their inputs' names."""
        distinct_programs = {id(program): program for program in self._programs[-_RECENT_PROGRAMS:]}
        weights = {}
        for program in distinct_programs.values():
            stored = {**program.state_dict, **program.constants}
            for spec in program.graph_signature.input_specs:
                if spec.target in stored:
                    weights[spec.arg.name] = stored[spec.target]
        return weights


def _as_declared(value: Any, declared: Any) -> torch.Tensor | None:
    """Give a tensor the shape and dtype that its input declares, or return None if it cannot have them."""
    if not isinstance(value, torch.Tensor):
        return None
    has_fixed_shape = isinstance(declared, torch.Tensor) and all(
        isinstance(size, int) for size in declared.shape
    )
    if not has_fixed_shape:
        return value
    if value.numel() != declared.numel():
        return None
    return value.reshape(declared.shape).to(declared.dtype)


def _rounded_to_fp16(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.half().float() if tensor.dtype == torch.float32 else tensor


def change_between(before: Tensors, after: Answer, root: Root, stage: Stage) -> PassChange | None:
    """Say how the pass in `root` changed a graph's answer, or return None if it is not seen to."""
    if isinstance(after, Exception):
        first_line = str(after).partition("\n")[0]
        return PassChange(root=root, stage=stage, kind="raises", raised=first_line[:_RAISED_CHARS])
    # Functionalizing a graph adds an output for each tensor that it mutates.
    if after is None or len(after) != len(before):
        return None
    pairs = list(zip(before, after, strict=True))
    if any(old.numel() != new.numel() for old, new in pairs):
        return PassChange(root=root, stage=stage, kind=Problem.SHAPE)

    sqnr_db = worst_sqnr(before, after)
    if sqnr_db < SAME_IN_FLOAT32_DB:
        problem = Problem.VALUES
    elif any(old.shape != new.shape for old, new in pairs):
        problem = Problem.SHAPE
    elif any(old.dtype != new.dtype for old, new in pairs):
        problem = Problem.DTYPE
    else:
        return None
    return PassChange(root=root, stage=stage, kind=problem, sqnr_db=sqnr_db)
