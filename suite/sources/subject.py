"""The model under test, as a function from flat tensors to flat tensors. Runs in the child."""

import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from suite.core import layouts
from suite.core.torch_internals import pytree
from suite.flows import features, graphs
from suite.flows.base import EdgeScale, ErrorModel, Tensors
from suite.flows.places import Place, mark
from suite.judge.rounding import Rounding
from suite.records.triggers import Use


class Subject(ABC):
    """`reference` comes first: it finds the outputs' names, and what the model mutates."""

    calls: Sequence[Tensors]
    calibration: Sequence[Tensors]
    input_names: Sequence[str]
    output_names: Sequence[str] = ()
    mutated_inputs: Sequence[int] = ()
    mutated_buffers: Sequence[str] = ()
    keeps_state: bool = False
    # Whether the last call's outputs would differ had the earlier calls' state been lost.
    shows_state: bool = False
    warnings: Sequence[str] = ()
    fixed_dimensions: Mapping[str, int] = {}
    program: torch.export.ExportedProgram | None = None
    onnx_model: Path | None = None
    # The user's compiled file, of which this model is the reference; or what a quantized one's reference
    # gives.
    compiled: Path | None = None
    float_outputs: Sequence[Tensors] = ()
    # The model that gave `float_outputs`.
    float_model: "Subject | None" = None
    # The scale of each integer input and output that stands for floats, by its position.
    input_scales: Mapping[int, EdgeScale] = {}
    output_scales: Mapping[int, EdgeScale] = {}
    # For each tensor in `calls` that was quantized from the user's floats, those floats.
    unquantized_inputs: Mapping[torch.Tensor, torch.Tensor] = {}
    # Known after `export`: each node's place by its name, and the dynamic sizes in words.
    places: Mapping[str, Place] = {}
    dynamic_sizes: str = ""
    # And its op and module.
    nodes: Mapping[str, tuple[str, str]] = {}
    ops: Mapping[str, int] = {}
    uses_half: bool = False
    quantized_bits: int | None = None
    # Mutated buffers that read nothing else and that nothing reads, such as `num_batches_tracked`.
    counters: Sequence[str] = ()

    @property
    def returned(self) -> int:
        """How many of the judged tensors the model returns. What it mutates comes after those."""
        return len(self.output_names) - len(self.mutated_inputs) - len(self.mutated_buffers)

    @abstractmethod
    def reference(self, keeps_state: bool) -> list[Tensors]:
        """The right outputs of each call. May change `calls` to those that the flow can be held to."""

    def run_module(self, module: torch.nn.Module, calls: Sequence[Tensors]) -> list[Tensors]:
        """Each call's outputs, then what it mutated, from the model or any graph made from it."""
        with torch.no_grad(), buffers_restored(module, self.mutated_buffers):
            return [copies(self._with_mutations(module, inputs)) for inputs in map(copies, calls)]

    def _with_mutations(self, module: torch.nn.Module, inputs: Tensors) -> list[torch.Tensor]:
        outputs = tensors_of(module(*inputs))
        if not self.keeps_state:
            return outputs
        return [
            *outputs,
            *(inputs[i] for i in self.mutated_inputs),
            *map(module.get_buffer, self.mutated_buffers),
        ]

    @abstractmethod
    def export(self) -> None: ...

    def uses(self, ops: Collection[str]) -> list[Use]:
        """After `export`, its nodes that have one of these ops."""
        return []

    @abstractmethod
    def run(self, calls: Sequence[Tensors]) -> list[Tensors]: ...

    @abstractmethod
    def run_rounded(self, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]: ...


class NoModel(Subject):
    """For a compiled file without a reference."""

    calls = calibration = input_names = ()

    def reference(self, keeps_state: bool) -> list[Tensors]:
        return []

    def export(self) -> None:
        pass

    def run(self, calls: Sequence[Tensors]) -> list[Tensors]:
        return []

    def run_rounded(self, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        return []


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)


def tensors_of(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def distinct_tensors(tree: Any) -> list[torch.Tensor]:
    return list({id(tensor): tensor for tensor in tensors_of(tree)}.values())


def _named_tensors(prefix: str, tree: Any) -> list[tuple[str, torch.Tensor]]:
    """A returned number counts as a tensor; None and text hold nothing to judge."""
    return [
        (prefix + pytree.keystr(path), leaf if isinstance(leaf, torch.Tensor) else torch.full((), leaf))
        for path, leaf in pytree.tree_flatten_with_path(tree)[0]
        if isinstance(leaf, torch.Tensor | int | float | torch.SymInt | torch.SymFloat | torch.SymBool)
    ]


def copies(tensors: Tensors) -> list[torch.Tensor]:
    """Copy each tensor, and keep its order in memory: a channels-last input exports as another program."""
    return [tensor.detach().clone() for tensor in tensors]


def dense_copy_warnings(names: Sequence[str], inputs: Tensors) -> list[str]:
    """Name each input whose strides `copies` cannot keep."""
    return [
        f"{name} is a sliced or expanded view, with strides {list(tensor.stride())}. "
        "No runtime takes one, so a dense copy of it was exported and run"
        for name, tensor in zip(names, inputs, strict=True)
        if not layouts.is_dense(tensor)
    ]


@contextmanager
def buffers_restored(module: torch.nn.Module, names: Sequence[str]) -> Iterator[None]:
    # A quantizer's copy of a model may lack a buffer.
    held = dict(module.named_buffers(remove_duplicate=False)) if names else {}
    saved = {name: (held[name], held[name].clone()) for name in names if name in held}
    try:
        yield
    finally:
        for name, (buffer, value) in saved.items():
            owner, _, attribute = name.rpartition(".")
            # An expanded buffer cannot be written to.
            if _differs(buffer, value):
                buffer.copy_(value)
            setattr(module.get_submodule(owner), attribute, buffer)


class Flat(torch.nn.Module):
    """Takes and returns flat tensors. It can return what the model mutates too, as ONNX would drop that."""

    def __init__(self, model: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        self.model = model
        leaves, self.layout = pytree.tree_flatten((tuple(args), dict(kwargs)))
        self.constants = {i: leaf for i, leaf in enumerate(leaves) if not isinstance(leaf, torch.Tensor)}
        # A tensor given twice is one input, as it is to torch.export: `query is key` chooses a code path.
        firsts: dict[int, int] = {}
        self.sources = {
            i: firsts.setdefault(id(leaf), len(firsts))
            for i, leaf in enumerate(leaves)
            if i not in self.constants
        }
        self.echoed_inputs: Sequence[int] = ()
        self.echoed_buffers: Sequence[str] = ()

    def call(self, inputs: Tensors) -> list[tuple[str, torch.Tensor]]:
        leaves = [
            self.constants[i] if i in self.constants else inputs[self.sources[i]]
            for i in range(self.layout.num_leaves)
        ]
        args, kwargs = pytree.tree_unflatten(leaves, self.layout)
        return _named_tensors("output", self.model(*args, **kwargs))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = [tensor for _, tensor in self.call(inputs)]
        mutated = [inputs[i] for i in self.echoed_inputs] + [self.get_buffer(n) for n in self.echoed_buffers]
        return (*outputs, *(tensor.clone() for tensor in mutated))


class TorchSubject(Subject):
    # Whether its nodes already name those of another model, which it was made from.
    is_marked = False

    def __init__(
        self,
        model: torch.nn.Module,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
    ) -> None:
        self.flat = Flat(model, args, kwargs or {})
        given = distinct_tensors((args, kwargs))
        self.calls = self.calibration = [copies(given)]
        self.input_names = [f"input[{i}]" for i in range(len(given))]
        self.warnings = dense_copy_warnings(self.input_names, given)
        self.dynamic_shapes = dynamic_shapes and tuple(
            dict(zip(self.flat.sources.values(), _flat_shapes(dynamic_shapes, args), strict=True)).values()
        )

    def reference(self, keeps_state: bool) -> list[Tensors]:
        flat = self.flat
        before = {name: buffer.clone() for name, buffer in flat.named_buffers()}
        inputs_changed: set[int] = set()
        buffers_changed: set[str] = set()
        first: list[tuple[str, torch.Tensor]] | None = None
        with torch.no_grad(), buffers_restored(flat, list(before)):
            for inputs in self.calls:
                used = copies(inputs)
                named = flat.call(used)
                first = first or [(name, copies([tensor])[0]) for name, tensor in named]
                inputs_changed |= {i for i, each in enumerate(used) if _differs(each, inputs[i])}
                buffers_changed |= {n for n, old in before.items() if _differs(flat.get_buffer(n), old)}

        names = [name for name, _ in first or ()]
        self.keeps_state = keeps_state
        self.mutated_inputs, self.mutated_buffers = sorted(inputs_changed), sorted(buffers_changed)
        if not keeps_state:
            # Only then: a framework lowers a returned buffer in another way, which hides faults.
            flat.echoed_inputs, flat.echoed_buffers = self.mutated_inputs, self.mutated_buffers
        self.output_names = [
            *names,
            *(f"mutated {self.input_names[i]}" for i in self.mutated_inputs),
            *(f"buffer {name.removeprefix('model.')}" for name in self.mutated_buffers),
        ]
        if not self.output_names:
            raise ValueError("the model returns no tensor and mutates none, so there is nothing to check")
        if buffers_changed:
            # A second call shows whether the new state was kept. A flow without state gets the first alone.
            calls = [*self.calls, *self.calls][: max(2, len(self.calls))] if keeps_state else self.calls[:1]
            if not keeps_state:
                self.warnings = [*self.warnings, _stateless_warning(len(self.calls))]
            if self.calibration is self.calls:
                self.calibration = calls
            self.calls = calls
        if len(self.calls) == 1 and len(names) == len(self.output_names):
            return [[tensor for _, tensor in first or ()]]
        reference = self.run(self.calls)
        if buffers_changed and keeps_state:
            (forgetful,) = self.run(self.calls[-1:])
            self.shows_state = any(map(_differs, forgetful[: len(names)], reference[-1]))
        return reference

    def export(self) -> None:
        inputs = tuple(copies(self.calls[0]))
        shapes = (self.dynamic_shapes,) if self.dynamic_shapes else None
        with buffers_restored(self.flat, self.mutated_buffers):
            program = torch.export.export(self.flat, inputs, dynamic_shapes=shapes, strict=False)
        self.program, self.places = program, {} if self.is_marked else mark(program.graph)
        self.nodes = {
            node.name: (graphs.op_name(node.target), self.places[node.name][0])
            for node in program.graph.nodes
            if node.name in self.places and hasattr(node.target, "namespace")
        }
        self.dynamic_sizes = ", ".join(
            f"{getattr(size, '__name__', 'one')} (axis {axis} of {name})"
            for name, shape in zip(self.input_names, self.dynamic_shapes or (), strict=False)
            for axis, size in (shape.items() if isinstance(shape, Mapping) else enumerate(shape or ()))
            if not isinstance(size, int | None)
        )
        self.ops = graphs.count_ops(program.graph_module)
        names = program.graph_signature.inputs_to_buffers
        constants = {*names, *program.graph_signature.inputs_to_lifted_tensor_constants}
        self.counters = [
            names[node.name]
            for node in program.graph.find_nodes(op="placeholder")
            if names.get(node.name) in self.mutated_buffers and _stands_apart(node, constants)
        ]
        dtypes = {each.dtype for node in program.graph.nodes for each in tensors_of(node.meta.get("val"))}
        self.uses_half = bool(dtypes & {torch.float16, torch.bfloat16})
        if any(map(graphs.is_quantization, self.ops)):
            self.quantized_bits = _activation_bits(program)

    def uses(self, ops: Collection[str]) -> list[Use]:
        assert self.program
        stored, signature = (
            {**self.program.state_dict, **self.program.constants},
            self.program.graph_signature,
        )
        real = {spec.arg.name: stored[spec.target] for spec in signature.input_specs if spec.target in stored}
        varying = dict(zip(signature.user_inputs, self.calls[0], strict=False))
        real |= varying
        found: list[Use] = []
        for node in self.program.graph.nodes:
            if any(each.name in varying for each in node.all_input_nodes):
                varying[node.name] = None
            if node.name in self.nodes and (op := self.nodes[node.name][0]) in ops:
                facts = features.of_node(
                    node, lambda e: real.get(e.name, e.meta.get("val")), lambda e: e.name in varying
                )
                found.append((op, facts))
        return found

    def run(self, calls: Sequence[Tensors]) -> list[Tensors]:
        return self.run_module(self.flat, calls)

    def run_rounded(self, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        rounding = Rounding(half, errors, trial)
        results: list[Tensors] = []
        with torch.no_grad(), buffers_restored(self.flat, self.mutated_buffers):
            for inputs in map(copies, self.calls):
                with rounding:
                    outputs = self._with_mutations(self.flat, inputs)
                results.append(copies([rounding.round(output) for output in outputs]))
        return results


def _stateless_warning(call_count: int) -> str:
    warning = "this flow keeps no state, so the model was changed to return the buffers that it mutates"
    if call_count > 1:
        warning += f", and only the first of its {call_count} calls was judged"
    return warning


def _differs(new: torch.Tensor, old: torch.Tensor) -> bool:
    return new.shape != old.shape or not ((new == old) | ((new != new) & (old != old))).all()


def _flat_shapes(shapes: Any, inputs: Any) -> tuple[Any, ...]:
    """torch.export's dynamic_shapes, given as one entry an input, for the flat inputs."""
    if isinstance(inputs, torch.Tensor):
        return (shapes,)
    if shapes is None or not isinstance(inputs, Mapping | tuple | list):
        return (None,) * len(tensors_of(inputs))
    if isinstance(inputs, Mapping):
        pairs = [(shapes.get(key), value) for key, value in inputs.items()]
    else:
        pairs = list(zip(shapes.values() if isinstance(shapes, Mapping) else shapes, inputs, strict=True))
    return tuple(each for shape, value in pairs for each in _flat_shapes(shape, value))


def _stands_apart(node: torch.fx.Node, constants: set[str]) -> bool:
    return all(
        user.op != "output"
        and all(each is node or each.name in constants for each in user.all_input_nodes)
        and _stands_apart(user, constants)
        for user in node.users
    )


def _activation_bits(program: torch.export.ExportedProgram) -> int:
    quantized = [
        node.meta["val"].dtype.itemsize
        for node in program.graph.nodes
        if hasattr(node.target, "namespace") and ".quantize_" in graphs.op_name(node.target)
    ]
    return 8 if 1 in quantized else 16
