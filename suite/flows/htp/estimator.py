"""Gets the HTP compiler's own estimate of each graph that a framework compiles. Runs in the child.

The compiler gives its estimate to a caller that finalizes a graph with a profile handle. ExecuTorch passes
none, so this module stands between any framework and the library, and passes one in. Both frameworks find
QNN's functions in one table, whose layout is that of QnnInterface.h and only ever grows at its end.
"""

import ctypes
import math
import mmap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, Structure, byref, c_char_p, c_uint32, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

from suite.flows.htp import qairt
from suite.flows.htp.graph_estimate import GraphEstimate, QnnNode, unwrapped_cycles
from suite.flows.htp.system import FIXED_POINT_KINDS, TensorStruct

# The major version of QNN's interface whose table is described here.
_INTERFACE_VERSION = 2
# Only at this level of profiling does the compiler name the ops that it has no cost for.
_DETAILED = 2
# The roles of a tensor that the caller writes, reads, or both: a graph's inputs and outputs.
_EDGE_ROLES = (0, 1, 2)
_FLOAT_KIND = 2


class _Event(IntEnum):
    """The kinds of profile event that make up an estimate, from QnnHtpProfile.h."""

    CYCLES = 2006
    INPUTS_READ = 2011
    SPILLS_READ = 2012
    SPILLS_WRITTEN = 2013
    OUTPUTS_WRITTEN = 2016
    COUNT_WITHOUT_COST = 2017
    OP_WITHOUT_COST = 2018
    MICROSECONDS = 2019


class _EventStruct(Structure):
    _fields_ = (("kind", c_uint32), ("unit", c_uint32), ("value", c_uint64), ("name", c_char_p))


class _NodeStruct(Structure):
    _fields_ = (
        ("version", c_uint32),
        ("name", c_char_p),
        ("package", c_char_p),
        ("op", c_char_p),
        ("parameter_count", c_uint32),
        ("parameters", c_void_p),
        ("input_count", c_uint32),
        ("inputs", POINTER(TensorStruct)),
        ("output_count", c_uint32),
        ("outputs", POINTER(TensorStruct)),
    )


class _BackendInterfaceStruct(Structure):
    _fields_ = (
        ("backend", c_uint32),
        ("provider", c_char_p),
        ("core_version", c_uint32 * 3),
        ("backend_version", c_uint32 * 3),
        ("functions", c_void_p * 34),
    )


# The place in the table, and the C type, of each function that is used here. Each returns an error code.
_FUNCTIONS = {
    "contextCreate": (9, CFUNCTYPE(c_uint64, c_void_p, c_void_p, c_void_p, c_void_p)),
    "graphAddNode": (18, CFUNCTYPE(c_uint64, c_void_p, _NodeStruct)),
    "graphFinalize": (19, CFUNCTYPE(c_uint64, c_void_p, c_void_p, c_void_p)),
    "profileCreate": (28, CFUNCTYPE(c_uint64, c_void_p, c_uint32, c_void_p)),
    "profileGetEvents": (30, CFUNCTYPE(c_uint64, c_void_p, c_void_p, c_void_p)),
    "profileGetSubEvents": (31, CFUNCTYPE(c_uint64, c_uint64, c_void_p, c_void_p)),
    "profileGetEventData": (32, CFUNCTYPE(c_uint64, c_uint64, c_void_p)),
}


@contextmanager
def watching() -> Iterator[list[GraphEstimate]]:
    """Give a list, to which the estimate of each graph that is compiled inside the block is added.

    Only a graph that is compiled for an SoC which the compiler can estimate gets one.
    """
    interface = _interface()
    watcher = _CompileWatcher(interface)
    replacements: dict[str, Callable[..., int]] = {
        "contextCreate": watcher.create_context,
        "graphAddNode": watcher.add_node,
        "graphFinalize": watcher.finalize,
    }
    with _replaced(interface, replacements):
        yield watcher.estimates


def _interface() -> _BackendInterfaceStruct:
    """Return the structure in which the HTP library lists its functions."""
    providers, count = POINTER(POINTER(_BackendInterfaceStruct))(), c_uint32()
    qairt.htp_library().QnnInterface_getProviders(byref(providers), byref(count))
    interface = providers[0].contents
    if interface.core_version[0] != _INTERFACE_VERSION:
        raise RuntimeError(f"this QAIRT has version {interface.core_version[0]} of QNN's interface")
    return interface


@contextmanager
def _replaced(
    interface: _BackendInterfaceStruct, replacements: dict[str, Callable[..., int]]
) -> Iterator[None]:
    """Put Python functions into the library's table, and the library's own back afterwards."""
    # The loader may have made the table's pages read-only.
    start = ctypes.addressof(interface)
    first_page = start - start % mmap.PAGESIZE
    length = start + ctypes.sizeof(interface) - first_page
    if ctypes.CDLL(None).mprotect(c_void_p(first_page), length, mmap.PROT_READ | mmap.PROT_WRITE):
        raise RuntimeError("the system does not let QNN's table of functions be changed")

    originals = list(interface.functions)
    # A C pointer does not keep its Python function alive, so this list does.
    callbacks = []
    for name, function in replacements.items():
        place, c_type = _FUNCTIONS[name]
        callbacks.append(c_type(function))
        interface.functions[place] = ctypes.cast(callbacks[-1], c_void_p)
    try:
        yield
    finally:
        interface.functions[:] = originals


class _CompileWatcher:
    """Passes a framework's calls on to the library, and notes each graph's nodes and its estimate."""

    def __init__(self, interface: _BackendInterfaceStruct) -> None:
        self.estimates: list[GraphEstimate] = []
        self._library: dict[str, Any] = {
            name: c_type(interface.functions[place]) for name, (place, c_type) in _FUNCTIONS.items()
        }
        self._backend = 0
        self._nodes_by_graph: dict[int, list[QnnNode]] = defaultdict(list)
        # The size of each of a graph's inputs and outputs, by the tensor's id.
        self._edges_by_graph: dict[int, dict[int, int]] = defaultdict(dict)

    def create_context(self, backend: int, device: int, config: int, context: int) -> int:
        self._backend = backend
        return self._library["contextCreate"](backend, device, config, context)

    def add_node(self, graph: int, node: _NodeStruct) -> int:
        inputs = [node.inputs[position] for position in range(node.input_count)]
        outputs = [node.outputs[position] for position in range(node.output_count)]
        edges = [tensor for tensor in (*inputs, *outputs) if tensor.role in _EDGE_ROLES]
        self._edges_by_graph[graph] |= {tensor.id: _size_in_bytes(tensor) for tensor in edges}
        written = sum(map(_size_in_bytes, outputs))
        self._nodes_by_graph[graph].append(
            QnnNode(node.name.decode(errors="replace"), node.op.decode(), written, _values_by_bits(outputs))
        )
        return self._library["graphAddNode"](graph, node)

    def finalize(self, graph: int, _frameworks_profile: int, signal: int) -> int:
        profile = c_void_p()
        self._library["profileCreate"](self._backend, _DETAILED, byref(profile))
        error = self._library["graphFinalize"](graph, profile, signal)
        nodes = self._nodes_by_graph.pop(graph, [])
        edge_bytes = sum(self._edges_by_graph.pop(graph, {}).values())
        events = list(self._events("profileGetEvents", profile))
        if not error and any(event.kind == _Event.CYCLES for event in events):
            self.estimates.append(_estimate_from(events, nodes, edge_bytes))
        return error

    def _events(self, lister: str, parent: object) -> Iterator[_EventStruct]:
        """Yield the events under a profile or under another event, and all that are nested in those."""
        handles, count = POINTER(c_uint64)(), c_uint32()
        self._library[lister](parent, byref(handles), byref(count))
        for handle in [handles[position] for position in range(count.value)]:
            event = _EventStruct()
            self._library["profileGetEventData"](handle, byref(event))
            yield event
            yield from self._events("profileGetSubEvents", handle)


def _kind_and_bits(tensor: TensorStruct) -> tuple[int, int]:
    # A dtype's high byte is its kind. Its low byte is binary-coded decimal, so 0x16 means 16 bits.
    return tensor.dtype >> 8, int(f"{tensor.dtype & 0xFF:x}")


def _value_count(tensor: TensorStruct) -> int:
    return math.prod(tensor.shape[axis] for axis in range(tensor.rank))


def _size_in_bytes(tensor: TensorStruct) -> int:
    _, bits = _kind_and_bits(tensor)
    return _value_count(tensor) * bits // 8


def _values_by_bits(tensors: list[TensorStruct]) -> Counter[int | None]:
    counts: Counter[int | None] = Counter()
    for tensor in tensors:
        kind, bits = _kind_and_bits(tensor)
        if kind == _FLOAT_KIND:
            counts[None] += _value_count(tensor)
        elif kind in FIXED_POINT_KINDS:
            counts[bits] += _value_count(tensor)
    return counts


def _estimate_from(events: list[_EventStruct], nodes: list[QnnNode], edge_bytes: int) -> GraphEstimate:
    def total(*kinds: _Event) -> int:
        return sum(event.value for event in events if event.kind in kinds)

    spill_bytes = total(_Event.SPILLS_READ, _Event.SPILLS_WRITTEN)
    return GraphEstimate(
        cycles=unwrapped_cycles(total(_Event.CYCLES), total(_Event.MICROSECONDS)),
        traffic_bytes=spill_bytes + total(_Event.INPUTS_READ, _Event.OUTPUTS_WRITTEN),
        spill_bytes=spill_bytes,
        edge_bytes=edge_bytes,
        count_without_cost=total(_Event.COUNT_WITHOUT_COST),
        ops_without_cost=_ops_without_cost(events, nodes),
        nodes=nodes,
    )


def _ops_without_cost(events: list[_EventStruct], nodes: list[QnnNode]) -> list[str]:
    """Return the op of each of the framework's nodes from which the compiler made an op that has no cost."""
    # Such an event is named as in "conv1 : OpId_931". The compiler's own nodes have names that none of the
    # framework's has.
    names = {
        event.name.decode(errors="replace").rpartition(" : ")[0]
        for event in events
        if event.kind == _Event.OP_WITHOUT_COST
    }
    return [node.op for node in nodes if node.name in names]
