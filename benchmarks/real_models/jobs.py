"""What a child does: sketches a model, or writes one of a sketched model's cuts as a case file."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import torch

from benchmarks.real_models.matching import CutPlace
from benchmarks.real_models.sketches import GraphSketch, SketchedModel, SketchStore, TensorSketch
from suite.graph import torch_cut, torch_graph
from suite.graph.nodes import REFERENCE, Cut, Graph, Trait, boundary
from suite.graph.request import CutRequest
from suite.graph.tensors import StoredTensors
from suite.isolation.child import Send
from suite.pair.execute import CANARY
from suite.probes.cache import short_digest
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.sources.contents import tensors_digest
from suite.sources.tensors import dtype_name, seed_everything
from suite.sources.torch_subject import TorchSubject

# This module imports timm and transformers, which writing a cut does not need.
BUILDING = "benchmarks.real_models.building"


def sketch_model(request: tuple[str, str | CaseRef, SketchStore], send: Send) -> None:
    """Build and export a model, and store its sketches. Send the `problem`, which may be empty."""
    name, model, store = request
    store.folder_of(name).mkdir(parents=True, exist_ok=True)
    step = "built"
    try:
        subjects = import_module(BUILDING).subjects_of(model)
        step = "exported"
        graphs = [
            sketch_of(subject, store.tensors_file(name, number)) for number, subject in enumerate(subjects)
        ]
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        send(problem=f"it cannot be {step} ({type(error).__name__}: {first_line[:200]})")
        return
    store.save(SketchedModel(name, graphs))
    send(problem="")


def sketch_of(subject: TorchSubject, tensors_file: Path) -> GraphSketch:
    """Export a model. Save the tensors that are no parameters, and return the rest of what a cut needs."""
    subject.export()
    program = subject.program
    assert program
    graph = torch_graph.read_without_running(program, subject.places)
    stored = {**program.state_dict, **program.constants}
    real = dict(zip(graph.inputs, subject.calls[0], strict=True))
    for spec in program.graph_signature.input_specs:
        if graph.state.get(spec.arg.name, "parameter") != "parameter":
            real[spec.arg.name] = stored[spec.target].detach()
    torch.save(real, tensors_file)

    nodes = {node.name: node for node in program.graph.nodes}
    values = {name: node.meta.get("val") for name, node in nodes.items()}
    fixed = {
        name: value
        for name, value in values.items()
        if isinstance(value, torch.Tensor) and all(isinstance(size, int) for size in value.shape)
    }
    drawn = _drawn_values(graph, {name for name, value in fixed.items() if value.is_floating_point()})
    origins = {name: tensors_digest([tensor]) for name, tensor in real.items()}
    origins |= {name: str(list(fixed[name].shape)) for name in drawn}
    for step in graph.steps:
        code = REFERENCE.sub(lambda match: origins.get(match[1], ""), step.code())
        for position, name in enumerate(step.results):
            origins.setdefault(name, short_digest(code, position))
    return GraphSketch(
        graph=graph,
        tensors={
            name: TensorSketch(dtype_name(value.dtype), list(value.shape), origins.get(name, name))
            for name, value in fixed.items()
        },
        drawn=drawn,
        overwrites={
            index: torch_graph.overwritten_by(nodes[step.name])
            for index, step in enumerate(graph.steps)
            if step.mutates
        },
    )


def _drawn_values(graph: Graph, floats: set[str]) -> list[str]:
    """List the float parameters, and the output of each layer that applies a weight to the model's data."""
    varying = set(graph.varying)
    weights = {name for name, kind in graph.state.items() if kind == "parameter"}
    drawn = sorted(weights & floats)
    for step in graph.steps:
        if weights.isdisjoint(step.reads()):
            continue
        if varying.isdisjoint(step.results):
            weights.update(step.results)
        elif not step.mutates:
            drawn += [name for name in step.results if name in floats]
    return drawn


def write_cut(request: tuple[CutPlace, SketchStore, Path], send: Send) -> None:
    """Write a cut into a folder, and send it as `reduced`. Send nothing if it is no valid model."""
    place, store, folder = request
    torch.backends.mkldnn.enabled = False
    sketch = store.load(place.model).graphs[place.graph_number]
    positions, sources = _computation_of(sketch, place.cut.nodes)
    real = torch.load(store.tensors_file(place.model, place.graph_number))
    seed_everything(0)
    values = {name: real[name] if name in real else _draw(sketch, name) for name in sources}
    state = {name: kind for name, kind in sketch.graph.state.items() if name in values}
    inputs = [name for name in values if name not in state]
    graph = replace(
        sketch.graph,
        steps=[sketch.graph.steps[index] for index in positions],
        inputs=inputs,
        outputs=place.cut.outputs,
        state=state,
    )
    cut_request = CutRequest(
        # Only a custom op needs its case.
        case=CANARY,
        settings=Settings(),
        graph=graph,
        cut=Cut(tuple(map(positions.index, place.cut.nodes)), place.cut.outputs),
        private=False,
        keeps_state=True,
        source=folder,
        folder=folder,
    )
    stored = StoredTensors(
        state={name: values[name] for name in state},
        calls=[[values[name] for name in inputs]],
        calibration=[],
    )
    reduced = torch_cut.cut_out(cut_request, stored)
    if reduced and not (Trait.NOT_FINITE in reduced.unusual and _has_overflowed(cut_request, stored)):
        send(reduced=reduced)


def _has_overflowed(request: CutRequest, stored: StoredTensors) -> bool:
    """Tell whether the drawn values gave NaN or infinity. Minus infinity is taken for a mask's fill."""
    needs = boundary(request.graph, request.cut).needs
    (values,) = torch_graph.values_before(request.graph, needs, stored.state, stored.calls)
    return any((tensor.isnan() | tensor.isposinf()).any() for tensor in values.values())


def _computation_of(sketch: GraphSketch, nodes: Sequence[int]) -> tuple[list[int], list[str]]:
    """Return the positions of these nodes and of all that feed them, and the values that they start from."""
    steps, drawn = sketch.graph.steps, set(sketch.drawn)
    positions: list[int] = []
    needed: set[str] = set()
    for index in reversed(range(max(nodes) + 1)):
        gives_a_value = any(name in needed and name not in drawn for name in steps[index].results)
        changes_a_value = not needed.isdisjoint(sketch.overwrites.get(index, ()))
        if index in nodes or gives_a_value or changes_a_value:
            positions.append(index)
            needed.update(steps[index].reads())
    computed = {name for index in positions for name in steps[index].results}
    return sorted(positions), sorted(needed - computed)


def _draw(sketch: GraphSketch, name: str) -> torch.Tensor:
    """Draw a layer's output from the standard normal, or a weight that keeps the size of a signal."""
    tensor = sketch.tensors[name]
    values = torch.empty(tuple(tensor.shape), dtype=getattr(torch, tensor.dtype))
    if name not in sketch.graph.state:
        return values.normal_()
    if values.ndim < 2:
        return values.uniform_(0.5, 1.5)
    return values.normal_(std=values[0].numel() ** -0.5)
