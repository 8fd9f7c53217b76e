"""A model whose every intermediate value can be read, and replaced. Runs in the child."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch

from suite.flows import onnx_on_cpu
from suite.flows.base import Tensors
from suite.graph import composites, onnx_graph, torch_graph
from suite.graph.nodes import Step, values_that_vary
from suite.graph.rewritten import merged_steps, subject_of
from suite.pair.rewriting import RewrittenModel
from suite.sources.onnx_subject import OnnxSubject, save
from suite.sources.subject import Subject
from suite.sources.tensors import buffers_restored, copies
from suite.sources.torch_subject import TorchSubject

# Tensors, by the names that steps use for them.
Values = Mapping[str, torch.Tensor]


class Taps(ABC):
    """Gives access to the values inside a model that has been exported, whatever its format."""

    def __init__(
        self, subject: Subject, steps: Sequence[Step], varying: Collection[str], outputs: Collection[str]
    ) -> None:
        self.subject = subject
        self.steps = steps
        # The values that depend on an input or on mutated state.
        self.varying = set(varying)
        self.outputs = outputs

    @abstractmethod
    def evaluate(self, inputs: Tensors, replacements: Values) -> tuple[Values, Tensors]:
        """Run the model in float, and return every value and the outputs.

        Each value is returned as its own node computes it. The nodes that read it get its replacement.
        """

    @abstractmethod
    def tapped(self, names: Sequence[str]) -> Subject:
        """Return the model with these values as its outputs. Its nodes keep their names."""

    @abstractmethod
    def constant(self, name: str) -> torch.Tensor | None:
        """Return a weight or another stored tensor, or None if the value is not stored."""

    def inside(self, step: Step, values: Values) -> list[torch.Tensor]:
        """Return the float values inside a step whose op is lowered as several. ONNX's ops have none."""
        return []

    def tappable(self, values: Values) -> list[str]:
        """Return the names of the float tensors, other than empty ones, that depend on the inputs."""
        results = (name for step in self.steps for name in step.results)
        computed = (name for name in results if name in self.varying and name in values)
        return [name for name in computed if values[name].is_floating_point() and values[name].numel()]


def taps_of(subject: Subject, rewritten: RewrittenModel | None = None) -> Taps:
    """Return the taps of a model, or of what a recipe rewrote it to. The steps have the model's own names."""
    if rewritten is None:
        return _OnnxTaps(subject) if isinstance(subject, OnnxSubject) else _TorchTaps(subject)
    rewritten_subject, origins = subject_of(subject, rewritten)
    taps = taps_of(rewritten_subject)
    taps.steps = merged_steps(taps.steps, origins, subject, taps.outputs)
    return taps


class _RecordingInterpreter(torch.fx.Interpreter):
    """Runs a graph, records each node's tensor, and hands on a replacement where there is one."""

    def __init__(
        self, module: torch.fx.GraphModule, replacements: Values, copied: Collection[str] | None
    ) -> None:
        """A value that an in-place op will overwrite must be among `copied`. None copies every value."""
        super().__init__(module)
        self._replacements = replacements
        self._copied = copied
        # Each value as its node made it, and the tensor itself, which a later op may have overwritten.
        self.values: dict[str, torch.Tensor] = {}
        self.live_tensors: dict[str, torch.Tensor] = {}

    def run_node(self, node: torch.fx.Node) -> Any:
        value = super().run_node(node)
        if isinstance(value, torch.Tensor) and node.op != "get_attr":
            needs_copy = self._copied is None or node.name in self._copied
            self.values[node.name] = value.clone() if needs_copy else value
            self.live_tensors[node.name] = value
        if node.name in self._replacements:
            return self._replacements[node.name].clone()
        return value


class _InnerValuesModule(torch.nn.Module):
    """Returns the named values of a graph in place of its outputs, and can itself be exported."""

    def __init__(
        self, module: torch.fx.GraphModule, names: Sequence[str], overwritten: Collection[str]
    ) -> None:
        super().__init__()
        self.module = module
        self.names = names
        self.overwritten = overwritten

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        recorder = _RecordingInterpreter(self.module, {}, self.overwritten)
        with torch.fx.traceback.preserve_node_meta():
            recorder.run(*inputs, enable_io_processing=False)
        return [recorder.values[name] for name in self.names]


class _TorchTaps(Taps):
    """Reads and replaces the values of an exported program, by interpreting its graph."""

    def __init__(self, subject: Subject) -> None:
        assert subject.program
        self._module = subject.program.module(check_guards=False)
        graph = self._module.graph
        # The path of each stored tensor in the module.
        self._attributes = {node.name: node.target for node in graph.find_nodes(op="get_attr")}
        steps = list(torch_graph.outline(graph, subject.places).values())
        inputs = [node.name for node in graph.find_nodes(op="placeholder")]
        state = [name for name, path in self._attributes.items() if path in subject.mutated_buffers]
        outputs = [node.name for node in graph.output_node().all_input_nodes]
        super().__init__(subject, steps, values_that_vary(steps, [*inputs, *state]), outputs)
        # A rewritten model's steps get other names than these nodes have, and keep their results.
        nodes = {node.name: node for node in graph.nodes}
        self._makers = {result: nodes[step.name] for step in steps for result in step.results}

    def evaluate(self, inputs: Tensors, replacements: Values) -> tuple[Values, Tensors]:
        recorder, outputs = self._record(inputs, replacements)
        return recorder.values, outputs

    def tapped(self, names: Sequence[str]) -> Subject:
        assert isinstance(self.subject, TorchSubject)
        first_call = self.subject.calls[0]
        recorder, _ = self._record(first_call, {})
        overwritten = {name for name in names if not recorder.values[name].equal(recorder.live_tensors[name])}
        subject = TorchSubject(_InnerValuesModule(self._module, names, overwritten), first_call)
        subject.dynamic_shapes = self.subject.dynamic_shapes
        # The nodes already carry the names that they had in the original graph, which a recipe uses.
        subject.is_marked = True
        return subject

    def constant(self, name: str) -> torch.Tensor | None:
        if name not in self._attributes:
            return None
        stored = operator.attrgetter(self._attributes[name])(self._module)
        return stored.detach() if isinstance(stored, torch.Tensor) else None

    def inside(self, step: Step, values: Values) -> list[torch.Tensor]:
        node = self._makers[step.results[-1]]
        return composites.values_inside(node, lambda name: values.get(name, self.constant(name)))

    def _record(self, inputs: Tensors, replacements: Values) -> tuple[_RecordingInterpreter, Tensors]:
        """Run one call, and leave the model's state as it was."""
        recorder = _RecordingInterpreter(self._module, replacements, copied=None)
        with torch.no_grad(), buffers_restored(self._module, self.subject.mutated_buffers):
            return recorder, copies(recorder.run(*copies(inputs), enable_io_processing=False))


class _OnnxTaps(Taps):
    """Reads and replaces the values of an ONNX model, through one session that has a switch at each value."""

    def __init__(self, subject: OnnxSubject) -> None:
        assert subject.onnx_model
        self._file = subject.onnx_model
        self._graph = onnx_graph.outline(subject.model.graph)
        super().__init__(subject, self._graph.steps, self._graph.varying, self._graph.outputs)
        self._values = onnx_graph.values_by_key(subject.model.graph)
        self._tensor_keys = [
            key for step in self.steps for key in step.results if _is_tensor(self._values[key])
        ]
        # The first call's values give each new input and output its type.
        (self._examples,) = onnx_graph.computed_values(self._file, self._tensor_keys, subject.calls[:1])
        self._replaceable = self.tappable(self._examples)
        self._run = onnx_on_cpu(save(self._with_switches()))

    def evaluate(self, inputs: Tensors, replacements: Values) -> tuple[Values, Tensors]:
        feeds = list(inputs)
        for key in self._replaceable:
            feeds += [torch.tensor(key in replacements), replacements.get(key, self._examples[key])]
        keys = [*self._graph.inputs, *self._tensor_keys]
        values = dict(zip(keys, [*inputs, *self._run(feeds)], strict=True))
        as_read = {**values, **replacements}
        return values, [as_read.get(key, self.constant(key)) for key in self._graph.outputs]

    def tapped(self, names: Sequence[str]) -> Subject:
        model = onnx_graph.load_with_outputs(self._file, names)
        for key, value in zip(names, model.graph.outputs, strict=True):
            example = ir.tensor(self._examples[key].numpy())
            value.type = ir.TensorType(example.dtype)
            value.shape = example.shape
        return OnnxSubject(model, self.subject.calls)

    def constant(self, name: str) -> torch.Tensor | None:
        if name not in self._graph.state:
            return None
        return torch.from_numpy(self._values[name].const_value.numpy().copy())

    def _with_switches(self) -> ir.Model:
        """Return a model that outputs every tensor, and takes two more inputs for each replaceable one.

        The first of those says whether the value's readers get the second in its place.
        """
        model = onnx_graph.load_with_outputs(self._file, self._tensor_keys)
        graph = model.graph
        values = dict(zip(self._tensor_keys, graph.outputs, strict=True))
        for key in self._replaceable:
            value = values[key]
            is_replaced = ir.val(f"{key} is given", ir.DataType.BOOL, [])
            replacement = ir.val(f"{key} given", ir.tensor(self._examples[key].numpy()).dtype)
            graph.inputs.extend([is_replaced, replacement])
            readers = list(value.uses())
            switch = ir.node("Where", [is_replaced, replacement, value], name=f"{key} choice")
            graph.insert_after(value.producer(), switch)
            switch.outputs[0].name = f"{key} read"
            for reader, position in readers:
                reader.replace_input_with(position, switch.outputs[0])
        return model


def _is_tensor(value: ir.Value) -> bool:
    """Tell whether a value could be a torch tensor. A result that a node leaves out has no name."""
    may_be_tensor = isinstance(value.type, ir.TensorType | None)
    return bool(value.name) and may_be_tensor and value.dtype != ir.DataType.STRING
