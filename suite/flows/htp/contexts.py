"""Reads QNN's compiled bytes, which are one context binary, or a DLC with one for each SoC.

Only `read` loads a QNN library, so the controller may ask what a file is.
"""

import io
import re
import struct
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from suite.core.errors import UsageError
from suite.flows.base import Chip, Skip
from suite.flows.htp import chips, qairt, system
from suite.flows.htp.system import ContextGraph, ContextTensor

# A context binary starts with the three parts of a version, as big-endian integers.
_CONTEXT_START = re.compile(rb"\0\0\0[\x01-\x09]\0\0\0.\0\0\0", re.DOTALL)
# A DLC is a zip archive, and these start the names of its members.
_ZIP_START = b"PK\x03\x04"
_CONTEXT_MEMBER, _WEIGHTS_MEMBER = "htp.cache.", "htp.shared.weights."
# A member's header ends in the lengths of its name and of its extra field, which follow it.
_MEMBER_HEADER = struct.Struct("<26xHH")
# QNN keeps the names that the frameworks give to the tensors round a quantized graph.
_QUANTIZED_NAME = re.compile(rb"quantize_per_|QuantizeLinear")
_NUMBERED_INPUT = re.compile(r"input_\d+_")


@dataclass(frozen=True)
class QnnContext:
    """The context that a run uses, of those that were stored together."""

    data: bytes
    graphs: Sequence[ContextGraph]
    # The chip of every context that was stored.
    chips: Sequence[Chip]
    is_from_dlc: bool
    shares_weights: bool

    def graph(self, name: str) -> ContextGraph | None:
        """Return the graph of this name. The frameworks take a context's only graph under any name."""
        if len(self.graphs) == 1:
            return self.graphs[0]
        return next((graph for graph in self.graphs if graph.name == name), None)

    def quantizes(self, graphs: Sequence[ContextGraph]) -> bool:
        """Say whether any of these graphs shows that it is quantized."""
        tensors = [tensor for graph in graphs for tensor in (*graph.inputs, *graph.outputs)]
        if any(tensor.scale or _QUANTIZED_NAME.search(tensor.name.encode()) for tensor in tensors):
            return True
        # A name elsewhere in the context cannot be traced to one graph of several.
        return len(graphs) == len(self.graphs) and bool(_QUANTIZED_NAME.search(self.data))


def is_context_file(path: Path) -> bool:
    """Say whether a file starts as a context binary does, or as a DLC of them. A truncated one counts."""
    with path.open("rb") as file:
        start = file.read(64)
    first_member = start[_MEMBER_HEADER.size :] if start.startswith(_ZIP_START) else b""
    return bool(_CONTEXT_START.match(start)) or first_member.startswith(b"htp.")


def is_dlc(data: bytes) -> bool:
    """Say whether these bytes are a DLC, and not a single context binary."""
    return data.startswith(_ZIP_START)


def read(data: bytes, soc: str, file: str) -> QnnContext | None:
    """Return the context in `data` that suits `soc` best, or None for a DLC that is not yet compiled."""
    try:
        members = _members(data) if is_dlc(data) else {_CONTEXT_MEMBER: data}
        binaries = [content for name, content in members.items() if name.startswith(_CONTEXT_MEMBER)]
        infos = [system.describe(binary) for binary in binaries]
    except (system.UnreadableContext, zipfile.BadZipFile, struct.error) as error:
        raise UsageError(_unreadable(file, data, error)) from None
    if not infos:
        return None
    if infos[0].backend != system.HTP_BACKEND:
        raise Skip(f"{file} was built for another of QNN's backends than HTP (number {infos[0].backend})")
    stored = [info.chip for info in infos]
    # Where no chip suits the SoC, any context serves to describe the file, which is then refused.
    position = stored.index(chips.best_for(soc, stored) or stored[0])
    graphs = infos[position].graphs
    has_weights_apart = any(name.startswith(_WEIGHTS_MEMBER) for name in members)
    return QnnContext(
        data=binaries[position],
        graphs=graphs,
        chips=stored,
        is_from_dlc=is_dlc(data),
        shares_weights=has_weights_apart or any(graph.shares_weights for graph in graphs),
    )


def simulator_obstacle(contexts: Sequence[QnnContext]) -> str:
    """Say why the simulator cannot load these contexts, or return "" if it can."""
    sharing = [context for context in contexts if context.shares_weights]
    if not sharing:
        return ""
    if sharing[0].is_from_dlc:
        sharers, remedy = "its contexts for several SoCs", "for one SoC, or without weight sharing,"
    else:
        sharers, remedy = "the graphs of its context", "without weight sharing"
    return (
        f"{sharers} share weights, which HTP's simulator cannot load. Build it {remedy} to check it here, "
        "or run it on a device, with --device or --device-outputs"
    )


def are_numbered(inputs: Sequence[ContextTensor]) -> bool:
    """Say whether the inputs' names hold their positions, as ExecuTorch writes them."""
    return all(_NUMBERED_INPUT.match(tensor.name) for tensor in inputs)


def in_calling_order(inputs: Sequence[ContextTensor]) -> list[ContextTensor]:
    """Sort inputs by the positions in their names. Inputs that have none keep their order."""
    if not are_numbered(inputs):
        return list(inputs)
    return sorted(inputs, key=lambda tensor: int(tensor.name.split("_")[1]))


def _members(dlc: bytes) -> dict[str, bytes]:
    """Return a DLC's members by name. QNN writes no checksums, so `zipfile` can only list them."""
    members = {}
    with zipfile.ZipFile(io.BytesIO(dlc)) as archive:
        for member in archive.infolist():
            name_and_extra = _MEMBER_HEADER.unpack_from(dlc, member.header_offset)
            start = member.header_offset + _MEMBER_HEADER.size + sum(name_and_extra)
            members[member.filename] = dlc[start : start + member.file_size]
    return members


def _unreadable(file: str, data: bytes, error: Exception) -> str:
    """Say why a context cannot be read: a later QAIRT compiled it, or else it is damaged."""
    start = f"the QNN context of {file} cannot be read ({error})."
    if qairt.is_newer(build := qairt.build_named_in(data)):
        return f"{start} It {qairt.other_build(build)}."
    return f"{start} It is truncated or damaged, so copy it again."
