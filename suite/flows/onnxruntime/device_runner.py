"""Runs an ONNX file on the device of --device. Runs in the child, and `device_program` on the device."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import onnx

from suite.core.errors import UsageError
from suite.flows.base import Flow, Job, Lowered, PlacedNode, Tensors
from suite.flows.htp import SOCS
from suite.flows.lowering import Setup
from suite.flows.onnxruntime import options, placement, session_settings, sessions
from suite.flows.onnxruntime.placement import AssignedNode
from suite.flows.onnxruntime.session_settings import SessionSettings
from suite.flows.runner import CallOutputs, DeviceLink, Runner
from suite.records.codec import plain
from suite.records.devices import DeviceFacts
from suite.records.ran_on import RanOn

_CONTEXT_OP = "EPContext"
_LEFT_BY_DEVICE = "the device compiled this model again, and its provider left the node on the CPU"


class DeviceRunner(Runner):
    """Runs a session that is open on a device."""

    def __init__(self, device: DeviceLink, folder: Path, assigned: Sequence[AssignedNode]) -> None:
        """`folder` is for files on their way, and has the same name as the model's folder on the device."""
        self._device = device
        self._folder = folder
        self._assigned = assigned
        if all(node.partition is None for node in assigned):
            self.ran_on = RanOn.CPU
        else:
            self.ran_on = RanOn.DEVICE if device.facts.is_hardware else RanOn.SIMULATOR

    def run(self, calls: Iterable[Tensors]) -> Sequence[CallOutputs]:
        arrays: dict[str, Any] = {}
        input_counts = []
        for call, inputs in enumerate(calls):
            arrays |= sessions.feed([f"{call}_{index}" for index in range(len(inputs))], inputs)
            input_counts.append(len(inputs))
        inputs_file, outputs_file = self._folder / "inputs.npz", self._folder / "outputs.npz"
        np.savez(inputs_file, **arrays)
        self._device.upload(inputs_file, inputs_file.name)
        output_counts = self._device.call(
            "run",
            folder=self._folder.name,
            inputs_file=inputs_file.name,
            input_counts=input_counts,
            outputs_file=outputs_file.name,
        )
        self._device.download(outputs_file.name, outputs_file)
        with np.load(outputs_file) as outputs:
            return [
                [sessions.to_tensor(outputs[f"{call}_{index}"]) for index in range(count)]
                for call, count in enumerate(output_counts)
            ]

    def measure_ms(self) -> float | None:
        if self.ran_on is not RanOn.DEVICE:
            return None
        return round(self._device.benchmark("time_call", folder=self._folder.name), 4)

    def as_placed(self, lowered: Lowered) -> Lowered:
        # A context runs on HTP as it was compiled, or else does not load.
        if any(node.op == _CONTEXT_OP for node in self._assigned):
            return lowered
        counts = placement.count_ops(self._assigned)
        if counts == {name: getattr(lowered, name) for name in counts}:
            return lowered
        # The nodes of the ops that fell back on this machine too keep their places and their reasons.
        known_ops = lowered.fallback_ops.keys() & counts["fallback_ops"].keys()
        nodes = [node for node in lowered.nodes if node.partition is None and node.op in known_ops]
        nodes += [
            PlacedNode(op=node.op, reason=_LEFT_BY_DEVICE)
            for node in self._assigned
            if node.partition is None and node.op not in known_ops
        ]
        return replace(lowered, nodes=nodes, **counts)


def load(flow: Flow, job: Job, lowered: Lowered, device: DeviceLink) -> DeviceRunner:
    """Copy a lowered ONNX file to a device, and open it there with the options that it was lowered with."""
    folder = Path(tempfile.mkdtemp(prefix="model", dir=job.folder))
    model = lowered.artifact
    # The model's own name may be one that the device's file system does not take.
    name_there = f"{folder.name}.onnx"
    device.upload(model, f"{folder.name}/{name_there}")
    for name in files_beside(model):
        device.upload(model.parent / name, f"{folder.name}/{name}")
    settings = _settings(flow, lowered.setup or Setup.of(job), device.facts)
    nodes = device.call("load", folder=folder.name, model=name_there, settings=plain(settings))
    assigned = [AssignedNode(*node) for node in nodes]
    on_htp = sum(node.partition is not None for node in assigned)
    os.write(2, f"[lowercheck] {device.facts.name} has {on_htp} of {len(assigned)} nodes on HTP\n".encode())
    return DeviceRunner(device, folder, assigned)


def _settings(flow: Flow, setup: Setup, facts: DeviceFacts) -> SessionSettings:
    # The simulator gets one thread, as on this machine. Hardware is timed as an application would run it.
    threads = 0 if facts.is_hardware else 1
    if flow.control:
        return replace(session_settings.for_cpu(), threads=threads)
    # The paths in these options are of this machine, and the files would stay behind on the device.
    kept_options = {key: value for key, value in setup.options.items() if not options.writes_files(key)}
    settings = session_settings.for_htp(replace(setup, options=kept_options), on_hardware=facts.is_hardware)
    provider = dict(settings.provider or {})
    if facts.is_hardware and facts.soc_number != SOCS[setup.soc]:
        # The run's SoC only stands in for the device's, which QNN finds by itself.
        del provider["soc_model"]
    return replace(settings, provider=provider, threads=threads)


def files_beside(model: Path) -> list[str]:
    """Return the files of weights and of contexts that a model names, as paths from its folder."""
    proto = onnx.load(model, format="protobuf", load_external_data=False)
    names = sorted({PurePosixPath(name).as_posix() for name in _named_files(proto.graph)})
    for name in names:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts or "\\" in name:
            raise UsageError(f"{model.name} names the file {name}, outside its folder. Move it beside it.")
    return names


def _named_files(graph: onnx.GraphProto) -> Iterator[str]:
    tensors = list(graph.initializer)
    for node in graph.node:
        attributes = {attribute.name: attribute for attribute in node.attribute}
        for attribute in node.attribute:
            tensors += [attribute.t, *attribute.tensors]
            for subgraph in (attribute.g, *attribute.graphs):
                yield from _named_files(subgraph)
        is_embedded = "embed_mode" not in attributes or attributes["embed_mode"].i
        if node.op_type == _CONTEXT_OP and not is_embedded and "ep_cache_context" in attributes:
            yield from filter(None, [attributes["ep_cache_context"].s.decode()])
    yield from (
        entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"
    )
