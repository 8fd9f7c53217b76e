"""Asks libQnnSystem what a context binary holds. Call it only in the child, since it loads that library.

The structures have the layout of QAIRT's QnnSystemContext.h, QnnHtpSystemContext.h and QnnTypes.h.
"""

import ctypes
import struct
from collections.abc import Sequence
from ctypes import POINTER, Structure, Union, byref, c_char_p, c_float, c_int32, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass

from suite.flows.base import Chip, EdgeScale
from suite.flows.htp import qairt

HTP_BACKEND = 6
_Version = c_uint32 * 3
# QNN's numbers for the two kinds of quantization that have one scale for a whole tensor.
_SCALE_OFFSET, _BITS_SCALE_OFFSET = 0, 2
FIXED_POINT_KINDS = (3, 4)
# A dtype's high byte is its kind. Fixed-point tensors are passed as integers.
_KINDS = {0: "int", 1: "uint", 2: "float", 3: "int", 4: "uint"}
_BOOL = 0x508
# HTP's record of a graph is a version 1 block followed by a version 2 block, which ends in the size of the
# graph's shared weights. Each block starts with its version.
_GRAPH_RECORD = struct.Struct("<40xI60xQ")


class UnreadableContext(Exception):
    """libQnnSystem refused the bytes, or answered in a form that is not known here."""


@dataclass(frozen=True)
class ContextTensor:
    """An input or an output of a compiled graph."""

    name: str
    # The dtype has the name that NumPy gives it.
    dtype: str
    shape: Sequence[int]
    scale: EdgeScale | None


@dataclass(frozen=True)
class ContextGraph:
    """One compiled graph of a context binary."""

    name: str
    inputs: Sequence[ContextTensor]
    outputs: Sequence[ContextTensor]
    shares_weights: bool


@dataclass(frozen=True)
class ContextInfo:
    """What one context binary holds, and which of QNN's backends it is for."""

    backend: int
    chip: Chip
    graphs: Sequence[ContextGraph]


class _ScaleOffset(Structure):
    _fields_ = (("scale", c_float), ("offset", c_int32))


class _BitsScaleOffset(Structure):
    _fields_ = (("bits", c_uint32), ("scale", c_float), ("offset", c_int32))


class _EncodingUnion(Union):
    _fields_ = (("plain", _ScaleOffset), ("with_bits", _BitsScaleOffset), ("largest", c_uint64 * 4))


class TensorStruct(Structure):
    """A tensor, with the fields that versions 1 and 2 have in common, padded to the size of version 2."""

    _fields_ = (
        ("version", c_uint64),
        ("id", c_uint32),
        ("name", c_char_p),
        ("role", c_uint32),
        ("data_format", c_uint32),
        ("dtype", c_uint32),
        ("padding", c_uint32),
        ("encoding_is_defined", c_uint32),
        ("encoding_kind", c_uint32),
        ("encoding", _EncodingUnion),
        ("rank", c_uint32),
        ("shape", POINTER(c_uint32)),
        ("rest", c_uint64 * 6),
    )


class _GraphStruct(Structure):
    """A graph, in version 3. The earlier versions end before `record_size`."""

    _fields_ = (
        ("version", c_uint32),
        ("name", c_char_p),
        ("input_count", c_uint32),
        ("inputs", POINTER(TensorStruct)),
        ("output_count", c_uint32),
        ("outputs", POINTER(TensorStruct)),
        ("updateable_count", c_uint32),
        ("updateable", POINTER(TensorStruct)),
        ("record_size", c_uint32),
        ("record", c_void_p),
        ("op_range", c_uint32 * 2),
    )


_BINARY_START = (
    ("version", c_uint32),
    ("padding", c_uint32),
    ("backend", c_uint32),
    ("build", c_char_p),
    ("api_versions", _Version * 2),
    ("soc_version", c_char_p),
)
_BINARY_CONTENTS = (
    ("blob_size", c_uint64),
    ("tensor_count", c_uint32),
    ("tensors", POINTER(TensorStruct)),
    ("graph_count", c_uint32),
    ("graphs", POINTER(_GraphStruct)),
)


class _OlderBinaryStruct(Structure):
    """A context binary, in versions 1 and 2, which name no SoC."""

    _fields_ = (
        *_BINARY_START,
        ("blob_versions", _Version * 2),
        ("hardware_size", c_uint32),
        ("hardware", c_void_p),
        *_BINARY_CONTENTS,
    )


class _BinaryStruct(Structure):
    """A context binary, in version 3. HTP's metadata is its own version, and then the architecture."""

    _fields_ = (
        *_BINARY_START,
        ("blob_version", _Version),
        *_BINARY_CONTENTS,
        ("platform", c_void_p),
        ("metadata_size", c_uint32),
        ("metadata", POINTER(c_uint32)),
        ("soc", c_uint32),
    )


class _InterfaceStruct(Structure):
    """The start of libQnnSystem's table of functions."""

    _fields_ = (
        ("backend", c_uint32),
        ("provider", c_char_p),
        ("api_version", _Version),
        ("create", ctypes.CFUNCTYPE(c_uint64, c_void_p)),
        ("get_info", ctypes.CFUNCTYPE(c_uint64, c_void_p, c_char_p, c_uint64, c_void_p, c_void_p)),
        ("get_metadata", c_void_p),
        ("free", ctypes.CFUNCTYPE(c_uint64, c_void_p)),
    )


def describe(context: bytes) -> ContextInfo:
    """Return the backend, the chip and the graphs of one context binary."""
    providers, count = POINTER(POINTER(_InterfaceStruct))(), c_uint32()
    _check(qairt.system_library().QnnSystemInterface_getProviders(byref(providers), byref(count)))
    interface, handle = providers[0].contents, c_void_p()
    _check(interface.create(byref(handle)))
    try:
        binary, size = POINTER(_BinaryStruct)(), c_uint64()
        _check(interface.get_info(handle, context, len(context), byref(binary), byref(size)))
        return _context_info(binary.contents)
    finally:
        interface.free(handle)


def _check(status: int) -> None:
    if status:
        raise UnreadableContext(f"libQnnSystem gives error {status}")


def _context_info(binary: _BinaryStruct) -> ContextInfo:
    """Copy the description of a context binary out of libQnnSystem's memory."""
    contents: _BinaryStruct | _OlderBinaryStruct
    if binary.version == 3:
        has_architecture = binary.backend == HTP_BACKEND and binary.metadata_size >= 8
        contents = binary
        chip = Chip(binary.soc, binary.metadata[1] if has_architecture else 0)
    elif binary.version in (1, 2):
        contents = _OlderBinaryStruct.from_address(ctypes.addressof(binary))
        chip = Chip()
    else:
        raise UnreadableContext(
            f"libQnnSystem describes it in version {binary.version}, which is not known here"
        )
    graphs = [_graph(graph) for graph in contents.graphs[: contents.graph_count]]
    return ContextInfo(binary.backend, chip, graphs)


def _graph(graph: _GraphStruct) -> ContextGraph:
    """Copy the description of a graph out of libQnnSystem's memory."""
    if graph.version not in (1, 2, 3):
        raise UnreadableContext(
            f"libQnnSystem describes a graph in version {graph.version}, which is not known here"
        )
    shares_weights = False
    if graph.version == 3 and graph.record_size >= _GRAPH_RECORD.size:
        block_version, shared_bytes = _GRAPH_RECORD.unpack(ctypes.string_at(graph.record, _GRAPH_RECORD.size))
        shares_weights = block_version == 2 and shared_bytes > 0
    return ContextGraph(
        graph.name.decode(errors="replace"),
        [_tensor(tensor) for tensor in graph.inputs[: graph.input_count]],
        [_tensor(tensor) for tensor in graph.outputs[: graph.output_count]],
        shares_weights,
    )


def _tensor(tensor: TensorStruct) -> ContextTensor:
    """Copy the description of a tensor out of libQnnSystem's memory."""
    # The low byte is the number of bits, written in hexadecimal as if in decimal.
    kind, bits = divmod(tensor.dtype, 0x100)
    dtype = "bool" if tensor.dtype == _BOOL else f"{_KINDS.get(kind, 'unknown')}{bits:x}"
    encodings = {_SCALE_OFFSET: tensor.encoding.plain, _BITS_SCALE_OFFSET: tensor.encoding.with_bits}
    scale = None
    if kind in FIXED_POINT_KINDS and (encoding := encodings.get(tensor.encoding_kind)):
        # QNN adds its offset, where the frameworks subtract a zero point.
        scale = EdgeScale(encoding.scale, -encoding.offset)
    return ContextTensor(tensor.name.decode(errors="replace"), dtype, tensor.shape[: tensor.rank], scale)
