"""A PyTorch model under test, with its own eager run as its reference. Runs in the child."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram

from suite.flows import features, graphs
from suite.flows.base import Tensors
from suite.flows.places import mark
from suite.judge.rounding import Rounding
from suite.records.error_model import ErrorModel
from suite.records.triggers import Use
from suite.sources import aliased_buffers
from suite.sources.flat import Flat
from suite.sources.subject import Subject
from suite.sources.tensors import (
    buffers_restored,
    copies,
    dense_copy_warnings,
    distinct_tensors,
    has_changed,
    tensors_of,
)


@dataclass(frozen=True)
class _EagerRun:
    """What one pass over a model's calls shows."""

    # What each call returned, and the names of the first call's tensors.
    outputs: Sequence[Tensors]
    returned_names: Sequence[str]
    # What any call wrote to.
    mutated_inputs: Sequence[int]
    mutated_buffers: Sequence[str]


class TorchSubject(Subject):
    """A `torch.nn.Module` with its example arguments."""

    # Whether the model's nodes already name those of another model, which it was made from.
    is_marked = False

    def __init__(
        self,
        model: torch.nn.Module,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
    ) -> None:
        self.flat = Flat(model, args, kwargs or {})
        inputs = distinct_tensors((args, kwargs))
        self.calls = [copies(inputs)]
        self.calibration = self.calls
        self.input_names = [f"input[{position}]" for position in range(len(inputs))]
        self.warnings = dense_copy_warnings(self.input_names, inputs)
        self.dynamic_shapes = self.flat.flat_shapes(dynamic_shapes, args) if dynamic_shapes else None

    def reference(self, *, keeps_state: bool) -> list[Tensors]:
        eager = self._run_and_watch()
        self.keeps_state = keeps_state
        self.mutated_inputs = eager.mutated_inputs
        self.mutated_buffers = eager.mutated_buffers
        self.output_names = [
            *eager.returned_names,
            *(f"mutated {self.input_names[position]}" for position in self.mutated_inputs),
            *(f"buffer {name.removeprefix('model.')}" for name in self.mutated_buffers),
        ]
        if not keeps_state:
            # Only such a flow has them returned: a framework lowers a returned buffer in another way,
            # which hides faults.
            self.flat.echoed_inputs = self.mutated_inputs
            self.flat.echoed_buffers = self.mutated_buffers
        if not self.output_names:
            raise ValueError("the model returns no tensor and mutates none, so there is nothing to check")
        if self.mutated_buffers:
            self._fit_calls_to_state()

        if not (self.mutated_inputs or self.mutated_buffers):
            return list(eager.outputs)
        reference = self.run(self.calls)
        if self.mutated_buffers and keeps_state:
            (without_earlier_calls,) = self.run(self.calls[-1:])
            self.shows_state = any(map(has_changed, without_earlier_calls[: self.returned], reference[-1]))
        return reference

    def _run_and_watch(self) -> _EagerRun:
        """Run each call, and note which inputs and buffers the model writes to."""
        initial_buffers = {name: buffer.clone() for name, buffer in self.flat.named_buffers()}
        mutated_inputs: set[int] = set()
        mutated_buffers: set[str] = set()
        returned_names: list[str] = []
        outputs: list[Tensors] = []
        with torch.no_grad(), buffers_restored(self.flat, list(initial_buffers)):
            for inputs in self.calls:
                used_inputs = copies(inputs)
                named_outputs = self.flat.call(used_inputs)
                returned_names = returned_names or [name for name, _ in named_outputs]
                outputs.append(copies([tensor for _, tensor in named_outputs]))
                for position, original in enumerate(inputs):
                    if has_changed(used_inputs[position], original):
                        mutated_inputs.add(position)
                for name, original in initial_buffers.items():
                    if has_changed(self.flat.get_buffer(name), original):
                        mutated_buffers.add(name)
        return _EagerRun(outputs, returned_names, sorted(mutated_inputs), sorted(mutated_buffers))

    def _fit_calls_to_state(self) -> None:
        """Choose the calls on which the flow can be judged, for a model that mutates its buffers."""
        if not self.keeps_state:
            calls = self.calls[:1]
            self.warnings = [*self.warnings, _stateless_warning(len(self.calls))]
        elif len(self.calls) == 1:
            # A second call shows whether the new state was kept.
            calls = [self.calls[0], self.calls[0]]
        else:
            calls = list(self.calls)
        if self.calibration is self.calls:
            self.calibration = calls
        self.calls = calls

    def export(self) -> None:
        inputs = tuple(copies(self.calls[0]))
        # `Flat.forward` has one parameter, which takes all the inputs.
        shapes = (self.dynamic_shapes,) if self.dynamic_shapes else None
        with (
            buffers_restored(self.flat, self.mutated_buffers),
            aliased_buffers.followed(self.flat, self.mutated_buffers) as aliased,
            # A buffer that takes a value with a gradient gets one too, and cannot be written to once lowered.
            torch.set_grad_enabled(not self.mutated_buffers),
        ):
            program = torch.export.export(self.flat, inputs, dynamic_shapes=shapes, strict=False)
        if aliased:
            self.warnings = [*self.warnings, _alias_warning(min(aliased))]
        self.program = program
        self.places = {} if self.is_marked else mark(program.graph)
        self.nodes = {}
        for node in program.graph.nodes:
            if node.name in self.places and _calls_an_op(node):
                module, _ = self.places[node.name]
                self.nodes[node.name] = graphs.op_name(node.target), module
        self.dynamic_sizes = _describe_dynamic_sizes(self.input_names, self.dynamic_shapes or ())
        self.ops = graphs.count_ops(program.graph_module)
        self.counters = _counters_among(self.mutated_buffers, program)
        self.uses_half = not dtypes_in(program).isdisjoint({torch.float16, torch.bfloat16})
        if any(map(graphs.is_quantization, self.ops)):
            self.quantized_bits = _activation_bits(program)

    def uses(self, ops: Collection[str]) -> list[Use]:
        assert self.program
        signature = self.program.graph_signature
        weights = {**self.program.state_dict, **self.program.constants}
        inputs = dict(zip(signature.user_inputs, self.calls[0], strict=False))
        real_values = {
            spec.arg.name: weights[spec.target] for spec in signature.input_specs if spec.target in weights
        }
        real_values |= inputs
        depending_on_inputs = set(inputs)

        def value_of(node: torch.fx.Node) -> Any:
            return real_values.get(node.name, node.meta.get("val"))

        def depends_on_inputs(node: torch.fx.Node) -> bool:
            return node.name in depending_on_inputs

        uses: list[Use] = []
        for node in self.program.graph.nodes:
            if any(map(depends_on_inputs, node.all_input_nodes)):
                depending_on_inputs.add(node.name)
            if node.name in self.nodes:
                op, _ = self.nodes[node.name]
                if op in ops:
                    uses.append((op, features.of_node(node, value_of, depends_on_inputs)))
        return uses

    def run(self, calls: Sequence[Tensors]) -> list[Tensors]:
        return self.run_module(self.flat, calls)

    def run_rounded(self, *, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        """Run the calls with each op's values rounded: to 16 bits if `half`, and else to nearly fp32.

        `errors` adds the backend's own approximations, and each `trial` number rounds in another way.
        """
        rounding = Rounding(half=half, errors=errors, trial=trial)
        results: list[Tensors] = []
        with torch.no_grad(), buffers_restored(self.flat, self.mutated_buffers):
            for inputs in map(copies, self.calls):
                with rounding:
                    outputs = self._outputs_and_mutations(self.flat, inputs)
                # An output that no op computed, such as a returned input, has not been rounded yet.
                results.append(copies([rounding.round(output) for output in outputs]))
        return results


def dtypes_in(program: ExportedProgram) -> set[torch.dtype]:
    """Return the dtype of every value in an exported graph."""
    return {value.dtype for node in program.graph.nodes for value in tensors_of(node.meta.get("val"))}


def _stateless_warning(call_count: int) -> str:
    warning = "this flow keeps no state, so the model was changed to return the buffers that it mutates"
    if call_count > 1:
        warning += f", and only the first of its {call_count} calls was judged"
    return warning


def _alias_warning(buffer: str) -> str:
    return (
        f"the model holds a second reference to its buffer {buffer.removeprefix('model.')}, which was "
        f"exported as that buffer. {aliased_buffers.CAUSE}, so export yours with strict=True"
    )


def _calls_an_op(node: torch.fx.Node) -> bool:
    """Say whether a node calls one of torch's ops, and not a Python function such as `getitem`."""
    return hasattr(node.target, "namespace")


def _describe_dynamic_sizes(input_names: Sequence[str], shapes: Sequence[Any]) -> str:
    """List the dynamic sizes, as in "batch (axis 0 of input[0])". A size without a name is called "one"."""
    descriptions = []
    for input_name, shape in zip(input_names, shapes, strict=False):
        sizes_by_axis = shape if isinstance(shape, Mapping) else dict(enumerate(shape or ()))
        for axis, size in sizes_by_axis.items():
            if not isinstance(size, int | None):
                descriptions.append(f"{getattr(size, '__name__', 'one')} (axis {axis} of {input_name})")
    return ", ".join(descriptions)


def _counters_among(mutated_buffers: Collection[str], program: ExportedProgram) -> list[str]:
    """Return the mutated buffers that no input affects and that affect no output."""
    buffer_names = program.graph_signature.inputs_to_buffers
    constants = {*buffer_names, *program.graph_signature.inputs_to_lifted_tensor_constants}
    return [
        buffer_names[node.name]
        for node in program.graph.find_nodes(op="placeholder")
        if buffer_names.get(node.name) in mutated_buffers and _stands_apart(node, constants)
    ]


def _stands_apart(node: torch.fx.Node, constants: Collection[str]) -> bool:
    """Say whether all that is computed from a node mixes it only with constants, and is never returned."""
    return all(
        user.op != "output"
        and all(operand is node or operand.name in constants for operand in user.all_input_nodes)
        and _stands_apart(user, constants)
        for user in node.users
    )


def _activation_bits(program: ExportedProgram) -> int:
    """Return 8 if a converted model quantizes any value to one byte, and else 16."""
    byte_counts = [
        node.meta["val"].dtype.itemsize
        for node in program.graph.nodes
        if _calls_an_op(node) and ".quantize_" in graphs.op_name(node.target)
    ]
    return 8 if 1 in byte_counts else 16
