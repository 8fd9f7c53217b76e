"""Grows a graph a layer at a time, and writes it as a case. Runs in the child.

A layer is kept only once it has run and traced, so a graph is valid by construction. Beside each value goes a
twin with the errors of 8 bits: a layer whose twin loses the signal would tell nothing in a quantized flow.
"""

import hashlib
import random
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from suite.flows import features, graphs
from suite.fuzz.choices import CHANNELS, LENGTHS, Choices, Unfit, Value, drawn, spaced
from suite.fuzz.layers import FOLLOWERS, LAYERS, Layer
from suite.fuzz.steering import Guidance, Written, arguments_of
from suite.graph.spelling import namespace
from suite.judge.bounds import COARSE_FLOOR
from suite.judge.outputs import Expectation, Right, Trials, judge_values
from suite.records.result import GENERATED
from suite.records.triggers import Use, holds
from suite.sources.tensors import tensors_of

_MOST_NODES, _MOST_VALUES, _MOST_INPUTS, _MOST_RESULTS = 20, 6000, 5, 4
_LAYER_COUNTS = (2, 3, 4, 4, 5, 5, 6, 6, 7, 8, 9, 10, 12)
# Of this many valid tries at a layer, the one that covers most is kept.
_CANDIDATES, _TRIES = 2, 8
_LEAST_TWIN_DB = 23.0
_NAME = re.compile(r"\b(?:self\.\w+|[xv]\d+)\b")


@dataclass(frozen=True, kw_only=True)
class _Line:
    layer: str
    code: str
    choices: Choices
    # Its new tensors and its results, and the twins of both.
    made: Mapping[str, torch.Tensor]
    twins: Mapping[str, torch.Tensor]
    results: Sequence[str]
    unpacks: bool
    uses: Sequence[Use]
    op_pairs: Sequence[str]
    # The states of the two streams that tensors are drawn from: for inputs, and for stored ones.
    streams: Sequence[torch.Tensor]

    @property
    def reads(self) -> list[str]:
        return list(dict.fromkeys(_NAME.findall(self.code)))


def generate(request: tuple[int, Sequence[int], Guidance], send: Callable[..., None]) -> None:
    seed, numbers, guidance = request
    torch.backends.mkldnn.enabled = False
    warnings.simplefilter("ignore")
    written = []
    for number in numbers:
        written.append(graph := Builder(seed, number, guidance).build())
        guidance.coverage.add(graph)
    send(graphs=written)


class Builder:
    def __init__(self, seed: int, number: int, guidance: Guidance) -> None:
        self._seed, self._number, self._guidance = seed, number, guidance
        self._rng = random.Random(f"{seed} {number}")
        self._any = Choices(self._rng, Value("", (), ""), (), 0)
        self._tensor_seed = self._any.below(10**6)
        self._streams = [torch.manual_seed(self._tensor_seed + each).get_state() for each in (0, 1)]
        self._lines: list[_Line] = []
        self._tensors: dict[str, torch.Tensor] = {}
        self._twins: dict[str, torch.Tensor] = {}

    def build(self) -> Written:
        wanted = self._any.pick(*_LAYER_COUNTS)
        for _ in range(50 * wanted):
            nodes = sum(len(line.uses) for line in self._lines)
            if len(self._lines) >= wanted or nodes >= _MOST_NODES - 1:
                break
            if line := self._best(self._next_layer()):
                self._lines.append(line)
                self._tensors |= line.made
                self._twins |= line.twins
                self._streams = list(line.streams)
        return self._written()

    def _next_layer(self) -> Layer:
        last, guidance = self._lines[-1].layer if self._lines else "", self._guidance
        if last in FOLLOWERS and self._any.odds(0.4):
            return LAYERS[self._any.pick(*FOLLOWERS[last])]
        weights = [
            each.weight
            * guidance.favour.get(name, 1.0)
            / (1 + guidance.steers * guidance.coverage.layers[name] / each.weight)
            for name, each in LAYERS.items()
        ]
        return self._rng.choices(list(LAYERS.values()), weights)[0]

    def _best(self, layer: Layer) -> _Line | None:
        found = []
        for _ in range(_TRIES):
            with suppress(Unfit):
                found.append(self._line(layer))
            if len(found) >= (_CANDIDATES if self._guidance.steers else 1):
                break
        covered = self._guidance.coverage
        return max(
            found,
            key=lambda line: (
                sum(1 / (1 + covered.arguments[each]) for each in arguments_of(line.uses))
                + sum(1 / (1 + covered.op_pairs[each]) for each in line.op_pairs)
            ),
            default=None,
        )

    def _choices(self, layer: Layer) -> Choices:
        """Mostly of the newest value that the layer takes, so that graphs are chains with some branches."""
        values = [
            Value(name, tuple(each.shape), str(each.dtype).removeprefix("torch."))
            for name, each in self._tensors.items()
            if name[0] in "xv"
        ]
        fitting = [each for each in values if len(each.shape) in layer.ranks and each.dtype in layer.dtypes]
        numbered = len(self._tensors)
        if fitting and not self._any.odds(0.5 if layer.steps else 0.04):
            results = [each for each in fitting if each.name[0] == "v"]
            chosen = results[-1] if results and self._any.odds(0.7) else self._any.pick(*fitting)
            return Choices(self._rng, chosen, values, numbered)
        choices = Choices(self._rng, self._any.x, values, numbered)
        pick, rank = choices.pick, choices.pick(*layer.ranks, *(each for each in layer.ranks if 1 < each < 5))
        shape = [pick(1, 1, 1, 2, 3), pick(*CHANNELS), *(pick(*LENGTHS) for _ in range(3))][:rank]
        if 0 < rank < 4 and choices.odds():
            shape[-1] = pick(*CHANNELS[3:])
        if layer.steps:
            shape = [min(size, pick(2, 3, 4)) for size in shape]
        dtype = pick(*layer.dtypes, *["float32"] * 4 * ("float32" in layer.dtypes))
        name = choices.input(spaced(shape) if layer.steps and dtype == "float32" else drawn(shape, dtype))
        choices.x = Value(name, tuple(shape), dtype)
        return choices

    def _line(self, layer: Layer) -> _Line:
        choices = self._choices(layer)
        code = layer.write(choices)
        names = list(dict.fromkeys(_NAME.findall(code)))
        choices.inputs[:] = [each for each in choices.inputs if each[0] in names]
        choices.stored[:] = [each for each in choices.stored if f"self.{each[0]}" in names]
        choices.need(len(choices.inputs) + sum(name[0] == "x" for name in self._tensors) <= _MOST_INPUTS)

        def run(*tensors: torch.Tensor) -> Any:
            given = dict(zip(names, tensors, strict=True))
            stored = SimpleNamespace(**{name.removeprefix("self."): each for name, each in given.items()})
            return eval(code, {**namespace(), **given, "self": stored})

        try:
            made, streams = self._draw(choices)
            tensors = [(self._tensors | made)[name] for name in names]
            twins = {name: _in_8_bits(each) for name, each in made.items()}
            outputs = tensors_of(returned := run(*(each.clone() for each in tensors)))
            noisy = list(
                map(_in_8_bits, tensors_of(run(*((self._twins | twins)[name].clone() for name in names))))
            )
            choices.need(0 < len(outputs) <= _MOST_RESULTS and all(map(_carries_signal, outputs, noisy)))
            choices.need(not layer.steps or self._is_steady(run, names, made, outputs))
            traced = make_fx(run, pre_dispatch=True)(*(each.clone() for each in tensors)).graph
        except (RuntimeError, ValueError, TypeError, IndexError, AssertionError, ZeroDivisionError):
            raise Unfit from None
        uses, op_pairs = self._nodes(traced, dict(zip(names, tensors, strict=True)))
        choices.need(0 < len(uses) <= _MOST_NODES - sum(len(line.uses) for line in self._lines))
        # A line can be near by two paths, and must not count twice toward a trigger that repeats an op.
        near_lines = {id(line): line for line in self._near(names, 2)}
        near = [use for line in near_lines.values() for use in line.uses]
        choices.need(not any(holds(e, [*near, *uses]) and not holds(e, near) for e in self._guidance.avoided))
        first = 1 + sum(len(line.results) for line in self._lines)
        results = [f"v{number}" for number in range(first, first + len(outputs))]
        return _Line(
            layer=layer.name,
            code=code,
            choices=choices,
            made=made | dict(zip(results, outputs, strict=True)),
            twins=twins | dict(zip(results, noisy, strict=True)),
            results=results,
            unpacks=not isinstance(returned, torch.Tensor),
            uses=uses,
            op_pairs=op_pairs,
            streams=streams,
        )

    def _is_steady(
        self,
        run: Callable[..., Any],
        names: Sequence[str],
        made: Mapping[str, torch.Tensor],
        outputs: Sequence[torch.Tensor],
    ) -> bool:
        """Whether no decision hangs on a tie or a rounding."""
        for _ in range(4):
            moved = [
                each + (torch.rand(each.shape) - 0.5) * 0.03 * each.abs().max()
                if each.is_floating_point()
                else each
                for each in ({**self._tensors, **made}[name] for name in names)
            ]
            for got, due in zip(tensors_of(run(*moved)), outputs, strict=True):
                if (
                    got.double() - due.double()
                ).abs().max() > 0.1 * due.double().abs().max() * due.is_floating_point():
                    return False
        return True

    def _draw(self, choices: Choices) -> tuple[dict[str, torch.Tensor], list[torch.Tensor]]:
        """As the case will draw them."""
        wanted = [choices.inputs, [(f"self.{name}", text) for name, text, _ in choices.stored]]
        made: dict[str, torch.Tensor] = {}
        streams = []
        for state, tensors in zip(self._streams, wanted, strict=True):
            torch.set_rng_state(state)
            made |= {name: eval(text, namespace()) for name, text in tensors}
            streams.append(torch.get_rng_state())
        choices.need(all(each.numel() <= 2 * _MOST_VALUES for each in made.values()))
        return made, streams

    def _nodes(self, graph: torch.fx.Graph, given: Mapping[str, torch.Tensor]) -> tuple[list[Use], list[str]]:
        names = dict(zip(graph.find_nodes(op="placeholder"), given, strict=True))
        makers = {result: line.uses[-1][0] for line in self._lines for result in line.results}
        ops = {node: makers[name] for node, name in names.items() if name in makers}
        varying = {node for node, name in names.items() if not name.startswith("self.")}
        uses: list[Use] = []
        op_pairs = []
        for node in graph.nodes:
            varying |= {node for each in node.all_input_nodes if each in varying}
            if hasattr(node.target, "namespace") and "_assert" not in (op := graphs.op_name(node.target)):
                facts = features.of_node(
                    node, lambda e: given[names[e]] if e in names else e.meta.get("val"), varying.__contains__
                )
                uses.append((op, facts))
                op_pairs += [f"{ops[each]} -> {op}" for each in node.all_input_nodes if each in ops]
                ops[node] = op
        return uses, op_pairs

    def _near(self, names: Sequence[str], hops: int) -> Iterator[_Line]:
        """The lines that make these values, or read them too."""
        for line in self._lines if hops else ():
            if {*line.results, *line.reads} & {*names}:
                yield line
            if {*line.results} & {*names}:
                yield from self._near(line.reads, hops - 1)

    def _written(self) -> Written:
        lines = self._lines
        read = {name for line in lines for name in line.reads}
        returned: list[str] = []
        for line in lines:
            # Some of an op's outputs are dropped, and some values are returned as well as used.
            kept = [
                name
                for name in line.results
                if (self._any.odds(0.12) if name in read else not line.unpacks or self._any.odds(0.7))
            ]
            returned += kept if kept or read & {*line.results} else line.results[-1:]
        returned = self._any.shuffled(returned) if self._any.odds(0.3) else returned
        inputs = [each for line in lines for each in line.choices.inputs]
        stored = [
            f"self.{name} = torch.nn.Parameter({text})"
            if is_parameter
            else f'self.register_buffer("{name}", {text})'
            for line in lines
            for name, text, is_parameter in line.choices.stored
        ]
        forward = [
            f"{', '.join(line.results)}{',' * (line.unpacks and len(line.results) == 1)} = {line.code}"
            f"  # {', '.join(str(list(line.made[name].shape)) for name in line.results)}"
            for line in lines
        ]
        names = ", ".join(name for name, _ in inputs)
        methods = [
            _block(
                "def __init__(self):",
                "super().__init__()",
                f"torch.manual_seed({self._tensor_seed + 1})",
                *stored,
            )
        ]
        methods = [
            *methods[: bool(stored)],
            _block(f"def forward(self, {names}):", *forward, f"return {', '.join(returned)}"),
        ]
        model = _block("class Graph(torch.nn.Module):", "\n\n".join(methods))
        drawing = [f"torch.manual_seed({self._tensor_seed})", *(f"{name} = {text}" for name, text in inputs)]
        # Steering may give one number another graph, which must then be another case.
        digest = hashlib.sha256(repr((model, drawing)).encode()).hexdigest()
        name = f"fuzz_{self._seed}_{self._number}_{digest[:6]}"
        declared = _block(f"def {name}():", *drawing, f"return Graph(), [{names}]")
        head = "import torch\nimport torch.nn.functional as F\n\nfrom suite import case"
        return Written(
            name=name,
            source=f'{head}\n\n\n{model}\n\n\n@case(tags=["{GENERATED}"])\n{declared}\n',
            layers=[line.layer for line in lines],
            uses=[line.uses for line in lines],
            op_pairs=[each for line in lines for each in line.op_pairs],
        )


def _block(header: str, *lines: str) -> str:
    return header + "\n" + textwrap.indent("\n".join(lines), "    ")


def _in_8_bits(tensor: torch.Tensor) -> torch.Tensor:
    if not (tensor.is_floating_point() and tensor.numel()):
        return tensor
    step = (tensor.max().clamp(min=0) - tensor.min().clamp(max=0)) / 255
    return (tensor / step).round() * step if step else tensor


def _carries_signal(exact: torch.Tensor, twin: torch.Tensor) -> bool:
    if exact.ndim > 6 or not 0 < exact.numel() <= _MOST_VALUES or exact.is_complex():
        return False
    values = exact.double()
    size, peak = values.square().mean().sqrt(), values.abs().max()
    varies = exact.numel() < 4 or values.std() > 0.1 * size
    if not exact.is_floating_point():
        return bool(varies and peak < 1000 and torch.equal(exact, twin))
    noise = (twin - values).square().mean().sqrt()
    is_clear = size > 0.05 and peak < min(100, 10 * size) and noise < size * 10 ** (-_LEAST_TWIN_DB / 20)
    if not (varies and is_clear):
        return False
    held_to = Expectation(exact.numpy(), COARSE_FLOOR, lambda: iter([Trials(final=True)]), 8, twin.numpy())
    return isinstance(judge_values(twin.numpy(), held_to), Right)
