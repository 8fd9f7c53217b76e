"""A model whose every intermediate value can be read, and replaced. Runs in the child."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch

from suite.flows import onnx_on_cpu
from suite.flows.base import Tensors
from suite.flows.graphs import op_name
from suite.graph.nodes import Step
from suite.graph.onnx_graph import value_keys
from suite.sources.onnx_subject import OnnxSubject, save
from suite.sources.subject import Subject, TorchSubject, buffers_restored, copies

Values = Mapping[str, torch.Tensor]


class Taps(ABC):
    """Made from a subject that has been exported."""

    def __init__(self, subject: Subject, steps: Sequence[Step], inputs: Collection[str]) -> None:
        self.subject, self.steps = subject, steps
        self.varying = set(inputs)
        for step in steps:
            if self.varying.intersection(step.reads()):
                self.varying.update(step.results)

    @abstractmethod
    def evaluate(self, inputs: Tensors, given: Values) -> tuple[Values, Tensors]:
        """In float: every value as its own node computes it, and the outputs. Readers see `given` instead."""

    @abstractmethod
    def tapped(self, names: Sequence[str]) -> Subject:
        """The model with these values as its outputs. Its nodes keep their names."""

    @abstractmethod
    def constant(self, name: str) -> torch.Tensor | None:
        """A weight or another stored tensor."""

    def tappable(self, values: Values) -> list[str]:
        """The floats that the model computes from its inputs."""
        results = (name for step in self.steps for name in step.results if name in self.varying)
        return [e for e in results if e in values and values[e].is_floating_point() and values[e].numel()]


def taps_of(subject: Subject) -> Taps:
    return _OnnxTaps(subject) if isinstance(subject, OnnxSubject) else _TorchTaps(subject)


def _step(name: str, op: str, results: Sequence[str], reads: Sequence[str], subject: Subject) -> Step:
    module, line = subject.places.get(name, ("", ""))
    arguments = [f"${{{each}}}" for each in reads]
    return Step(op=op, results=results, function=op, arguments=arguments, name=name, module=module, line=line)


class _Reading(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, given: Values, copied: Collection[str] | None) -> None:
        """A value that an in-place op will overwrite must be among `copied`. None copies them all."""
        super().__init__(module)
        self.given, self.copied = given, copied
        self.values: dict[str, torch.Tensor] = {}
        self.originals: dict[str, torch.Tensor] = {}

    def run_node(self, node: torch.fx.Node) -> Any:
        value = super().run_node(node)
        if isinstance(value, torch.Tensor) and node.op != "get_attr":
            self.originals[node.name] = value
            self.values[node.name] = (
                value.clone() if self.copied is None or node.name in self.copied else value
            )
        return self.given[node.name].clone() if node.name in self.given else value


class _Tapped(torch.nn.Module):
    def __init__(
        self, module: torch.fx.GraphModule, names: Sequence[str], overwritten: Collection[str]
    ) -> None:
        super().__init__()
        self.module, self.names, self.overwritten = module, names, overwritten

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        reading = _Reading(self.module, {}, self.overwritten)
        with torch.fx.traceback.preserve_node_meta():
            reading.run(*inputs, enable_io_processing=False)
        return [reading.values[name] for name in self.names]


class _TorchTaps(Taps):
    def __init__(self, subject: Subject) -> None:
        assert subject.program
        self._module = subject.program.module(check_guards=False)
        self._stored = {node.name: node.target for node in self._module.graph.find_nodes(op="get_attr")}
        steps = []
        for node in self._module.graph.nodes:
            if (
                node.name in subject.places
                and node.target is not operator.getitem
                and "_assert_" not in str(node.target)
            ):
                items = [user.name for user in node.users if user.target is operator.getitem]
                op = op_name(node.target) if hasattr(node.target, "namespace") else node.target.__name__
                steps.append(
                    _step(
                        node.name, op, items or [node.name], [e.name for e in node.all_input_nodes], subject
                    )
                )
        state = [name for name, target in self._stored.items() if target in subject.mutated_buffers]
        super().__init__(
            subject, steps, [*(e.name for e in self._module.graph.find_nodes(op="placeholder")), *state]
        )

    def _read(self, inputs: Tensors, given: Values) -> tuple[_Reading, Tensors]:
        reading = _Reading(self._module, given, None)
        with torch.no_grad(), buffers_restored(self._module, self.subject.mutated_buffers):
            return reading, copies(reading.run(*copies(inputs), enable_io_processing=False))

    def evaluate(self, inputs: Tensors, given: Values) -> tuple[Values, Tensors]:
        reading, outputs = self._read(inputs, given)
        return reading.values, outputs

    def tapped(self, names: Sequence[str]) -> Subject:
        reading, _ = self._read(self.subject.calls[0], {})
        overwritten = {name for name in names if not reading.values[name].equal(reading.originals[name])}
        subject = TorchSubject(_Tapped(self._module, names, overwritten), self.subject.calls[0])
        assert isinstance(self.subject, TorchSubject)
        subject.dynamic_shapes, subject.is_marked = self.subject.dynamic_shapes, True
        return subject

    def constant(self, name: str) -> torch.Tensor | None:
        stored = operator.attrgetter(self._stored[name])(self._module) if name in self._stored else None
        return stored.detach() if isinstance(stored, torch.Tensor) else None


def _is_tensor(value: ir.Value) -> bool:
    return (
        bool(value.name)
        and isinstance(value.type, ir.TensorType | None)
        and value.dtype != ir.DataType.STRING
    )


class _OnnxTaps(Taps):
    def __init__(self, subject: OnnxSubject) -> None:
        self._model, self._keys = subject.model, value_keys(subject.model.graph)
        steps = [
            _step(
                node.name,
                node.op_type,
                [self._keys[e] for e in node.outputs],
                [self._keys[e] for e in node.inputs if e],
                subject,
            )
            for node in subject.model.graph
        ]
        super().__init__(subject, steps, [self._keys[value] for value in subject.model.graph.inputs])
        self._constants = {self._keys[value]: value for value in subject.model.graph.initializers.values()}
        self._inputs = [self._keys[value] for value in subject.model.graph.inputs]
        self._names = [
            self._keys[value] for node in subject.model.graph for value in node.outputs if _is_tensor(value)
        ]
        self._exact = dict(
            zip(
                self._names, onnx_on_cpu(save(self._with_outputs(self._names)))(subject.calls[0]), strict=True
            )
        )
        self._replaceable = self.tappable(self._exact)
        self._run = onnx_on_cpu(save(self._rewired()))

    def _with_outputs(self, names: Sequence[str]) -> ir.Model:
        model = ir.load(self.subject.onnx_model)
        values = {key: value for value, key in value_keys(model.graph).items()}
        model.graph.outputs.clear()
        model.graph.outputs.extend(values[name] for name in names)
        return model

    def _rewired(self) -> ir.Model:
        """Each replaceable value's readers take it, or a new input, as another new input chooses."""
        model = self._with_outputs(self._names)
        graph = model.graph
        values = dict(zip(self._names, graph.outputs, strict=True))
        for name in self._replaceable:
            value = values[name]
            chosen = ir.val(f"{name} is given", ir.DataType.BOOL, [])
            given = ir.val(f"{name} given", ir.tensor(self._exact[name].numpy()).dtype)
            graph.inputs.extend([chosen, given])
            readers = list(value.uses())
            graph.insert_after(
                value.producer(), choice := ir.node("Where", [chosen, given, value], name=f"{name} choice")
            )
            choice.outputs[0].name = f"{name} read"
            for reader, index in readers:
                reader.replace_input_with(index, choice.outputs[0])
        return model

    def evaluate(self, inputs: Tensors, given: Values) -> tuple[Values, Tensors]:
        feeds = [
            (torch.tensor(name in given), given.get(name, self._exact[name])) for name in self._replaceable
        ]
        computed = self._run([*inputs, *(each for pair in feeds for each in pair)])
        values = dict(zip([*self._inputs, *self._names], [*inputs, *computed], strict=True))
        outputs = [self._keys[value] for value in self._model.graph.outputs]
        return values, [given.get(name, values.get(name, self.constant(name))) for name in outputs]

    def tapped(self, names: Sequence[str]) -> Subject:
        model = self._with_outputs(names)
        for name, value in zip(names, model.graph.outputs, strict=True):
            tensor = ir.tensor(self._exact[name].numpy())
            value.type, value.shape = ir.TensorType(tensor.dtype), tensor.shape
        return OnnxSubject(model, self.subject.calls)

    def constant(self, name: str) -> torch.Tensor | None:
        return (
            torch.from_numpy(self._constants[name].const_value.numpy().copy())
            if name in self._constants
            else None
        )
