"""Each graph of a generating model as a model under test, and the whole generation as another."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from suite.flows.base import Tensors
from suite.judge import Calls
from suite.records.answers import Tally, TaskRecord, commonest_share
from suite.records.generation import DECODE, ENCODER, PREFILL
from suite.records.triggers import Use
from suite.sources.flat import Flat, NamedTensor
from suite.sources.generation import figures
from suite.sources.generation.decoding import DecodingLoop, length_in
from suite.sources.generation.graphs import GenerationGraph, GraphPlan, graphs_of
from suite.sources.generation.greedy import Continuation
from suite.sources.torch_subject import TorchSubject

# Decode is judged alone at this many steps of each sample. The whole generation covers every step.
_STEPS_JUDGED_ALONE = 3


@dataclass(frozen=True, kw_only=True)
class Generation:
    """A model that is split into graphs, with the samples that it is checked on."""

    model: Any
    tokenizer: Any
    plan: GraphPlan
    judged: Sequence[Continuation]
    calibration: Sequence[Continuation]
    record: TaskRecord

    @property
    def decode_chooses(self) -> bool:
        """Whether decode's logits choose any judged token. Prefill's choose each sample's first."""
        return any(position > 0 for sample in self.judged for position in sample.free_positions)

    @cached_property
    def graphs(self) -> dict[str, GenerationGraph]:
        return graphs_of(self.model, self.plan)

    @cached_property
    def float_loop(self) -> DecodingLoop:
        """The loop that runs the graphs in PyTorch."""
        functions = {name: lambda inputs, graph=graph: graph(*inputs) for name, graph in self.graphs.items()}
        return DecodingLoop(functions, self.plan)

    def with_prompts(self, positions: Sequence[int]) -> "Generation":
        """Return the same model with only the judged samples at these positions."""
        judged = [self.judged[position] for position in positions]
        return replace(self, judged=judged, record=replace(self.record, judged_samples=len(judged)))

    def subject(self, name: str) -> "GraphSubject":
        """Return one graph with its calls, whose inputs all come from the float model."""
        calls: Sequence[Tensors]
        calibration: Sequence[Tensors]
        with torch.no_grad():
            if name == ENCODER:
                calls = list(map(self.float_loop.encoder_inputs, self.judged))
                calibration = list(map(self.float_loop.encoder_inputs, self.calibration))
            elif name == PREFILL:
                calls, calibration = self._prefill_calls
            else:
                calls, calibration = self._decode_calls()
        return GraphSubject(self, name, calls, calibration)

    @cached_property
    def _prefill_calls(self) -> tuple[list[Tensors], list[Tensors]]:
        """The judged calls and the calibration calls. Each holds a prompt with its continuation."""

        def call_for(sample: Continuation) -> Tensors:
            return self.float_loop.prefill_inputs(sample, sample.text)

        return list(map(call_for, self.judged)), list(map(call_for, self.calibration))

    def _decode_calls(self) -> tuple[list[Tensors], list[Tensors]]:
        loop = self.float_loop
        judged_prefills, calibration_prefills = self._prefill_calls
        calls: list[Tensors] = []
        for sample, inputs in zip(self.judged, judged_prefills, strict=True):
            state = loop.prefilled(sample, inputs)
            for position in _positions_judged_alone(sample):
                cache = [_first_slots(tensor, position) for tensor in state.cache]
                calls.append(
                    replace(state, length=position, cache=cache).decode_inputs(sample.text[position])
                )

        # Each of these calls is given prefill's whole cache, and writes one slot again with what it holds.
        # So the cache has the same range as prefill's output, as decode's input and as decode's output.
        calibration: list[Tensors] = []
        for sample, inputs in zip(self.calibration, calibration_prefills, strict=True):
            state = loop.prefilled(sample, inputs)
            for position in range(len(sample.start), len(sample.text)):
                calibration.append(replace(state, length=position).decode_inputs(sample.text[position]))
        return calls, calibration


def _positions_judged_alone(sample: Continuation) -> list[int]:
    """Return the positions in a sample's text at which decode is judged by itself."""
    positions = np.linspace(len(sample.start), len(sample.text) - 1, _STEPS_JUDGED_ALONE)
    return sorted({int(position) for position in positions})


def _first_slots(cache: torch.Tensor, count: int) -> torch.Tensor:
    """Return a copy of a key or a value with zeros in all but its first `count` slots."""
    kept = cache.clone()
    kept[:, :, count:] = 0
    return kept


class GraphSubject(TorchSubject):
    """One graph of a generating model. It is checked as any other model is."""

    def __init__(
        self, generation: Generation, name: str, calls: Sequence[Tensors], calibration: Sequence[Tensors]
    ) -> None:
        super().__init__(generation.model, ())
        self.generation = generation
        self.name = name
        self.takes_tokens = name != ENCODER
        self.flat = generation.graphs[name]
        self.input_names = generation.graphs[name].input_names
        self.calls = calls
        self.calibration = calibration
        self.graph_names = list(generation.graphs)
        self.prompt_of_call = [
            prompt
            for prompt, sample in enumerate(generation.judged)
            for _ in range(len(_positions_judged_alone(sample)) if name == DECODE else 1)
        ]

    def export(self) -> None:
        # A recipe for the whole generation needs every graph's nodes before any graph is lowered.
        if self.program is None:
            super().export()

    def task_record(self) -> TaskRecord:
        return self.generation.record

    def without_padding(self, calls: Calls) -> Calls:
        if self.name != PREFILL:
            return calls
        return [
            [replace(logits, values=logits.values[:, : length_in(inputs)]), *cache]
            for inputs, (logits, *cache) in zip(self.calls, calls, strict=True)
        ]

    def tally(self, floats: Calls, others: Calls) -> Tally:
        """Count the positions at which this graph alone has its largest logit for the same token."""
        if self.name == ENCODER:
            return Tally()
        agreeing = compared = 0
        for right, other in zip(self.without_padding(floats), self.without_padding(others), strict=True):
            logits = other[0].values
            agrees = (logits.argmax(-1) == right[0].values.argmax(-1)) & (logits < np.inf).all(-1)
            agreeing += int(agrees.sum())
            compared += agrees.size
        return Tally(agreeing=agreeing, compared=compared)

    def constant_agreement(self, floats: Calls) -> float:
        choices = [logits.values.argmax(-1) for logits, *_ in self.without_padding(floats)]
        return commonest_share([token for of_call in choices for token in of_call.flat])


class _WholeGeneration(Flat):
    """Takes the number of a judged sample, and runs the float graphs on it with teacher forcing."""

    def __init__(self, generation: Generation) -> None:
        super().__init__(generation.model, (), {})
        self.generation = generation

    def call(self, inputs: Tensors) -> list[NamedTensor]:
        generation = self.generation
        run = generation.float_loop.teacher_forced(generation.judged[int(inputs[0])])
        return list(zip(["logits", *generation.plan.cache_names], run.outputs, strict=True))


class GenerationSubject(TorchSubject):
    """All the steps of each sample as one call, so that the judge sees what builds up from step to step."""

    def __init__(self, decode: GraphSubject) -> None:
        super().__init__(decode.generation.model, ())
        assert decode.name == DECODE
        self.flat = _WholeGeneration(decode.generation)
        self.input_names = ["sample"]
        self.calls = self.calibration = [
            [torch.tensor(number)] for number in range(len(decode.generation.judged))
        ]
        self.generation = decode.generation
        self._decode = decode

    def export(self) -> None:
        """Take the facts of the decode graph. The loop is never a graph itself."""
        self.ops = self._decode.ops
        self.uses_half = self._decode.uses_half

    def uses(self, ops: Collection[str]) -> list[Use]:
        return []

    def task_record(self) -> TaskRecord:
        return self._decode.task_record()

    def tally(self, floats: Calls, others: Calls) -> Tally:
        return figures.tally(self.generation.judged, [torch.tensor(outputs[0].values) for outputs in others])

    def constant_agreement(self, floats: Calls) -> float:
        return figures.constant_agreement(self.generation.judged)
