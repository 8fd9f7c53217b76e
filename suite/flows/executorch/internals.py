"""Every use of a private ExecuTorch name. tests/test_internals.py fails when one moves.

The Qualcomm backend is imported where it is used: the controls must work without it.
"""

import copy
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from executorch.exir import to_edge_transform_and_lower

from suite.records.runs import DEFAULT_SOC


def buffer(method: Any, name: str) -> torch.Tensor:
    return method._method.get_attribute(name)


def read_pte(data: bytes) -> Any:
    from executorch.exir._serialize._program import deserialize_pte_binary

    return deserialize_pte_binary(data)


def read_ptd(data: bytes) -> Any:
    """Return a .ptd file's `buffers`, and its `named_data`, which says what is in each."""
    from executorch.exir._serialize._cord import Cord
    from executorch.extension.flat_tensor.serialize.serialize import FlatTensorHeader, FlatTensorSerializer

    header = FlatTensorHeader.from_bytes(data[8:])
    if header.is_valid() and len(data) < header.segment_base_offset + header.segment_data_size:
        raise ValueError("it is shorter than its header says")
    return FlatTensorSerializer().deserialize(Cord(data))


def write_ptd(parts: Sequence[Any], file: Path) -> None:
    """Write the tensors of several results of `read_ptd` to one file."""
    from executorch.extension.flat_tensor.serialize.serialize import FlatTensorSerializer

    buffers: list[bytes] = []
    entries = {}
    # Where two parts have a tensor of one name, the first one's is kept.
    for part in reversed(parts):
        for key, entry in part.named_data.items():
            entries[key] = replace(entry, buffer_index=len(buffers) + entry.buffer_index)
        buffers += part.buffers
    with file.open("wb") as stream:
        joined = replace(parts[0], buffers=buffers, named_data=entries)
        FlatTensorSerializer().serialize(joined).write_to_file(stream)


def socs_of(compile_specs: Any) -> list[int]:
    """Return the numbers of the SoCs that a QNN partition was lowered for."""
    from executorch.backends.qualcomm.serialization.qc_schema_serialize import flatbuffer_to_option

    try:
        options = flatbuffer_to_option(bytes(compile_specs[0].value))
    except KeyError as error:
        # The parser looks up each member of an enum by name, and gets a number for one that it does not know.
        # The SoC is the first enum of the options.
        if isinstance(error.args[0], int):
            return [error.args[0]]
        raise
    # ExecuTorch 1.5 has one target only.
    several = getattr(options, "target_options", None)
    return [int(target.soc_info.soc_model) for target in (several.targets if several else [options])]


def spec_for_one_soc(spec: bytes, soc: int) -> bytes:
    """Return a QNN partition's compile spec with only the target of this SoC, if it has several."""
    from executorch.backends.qualcomm.serialization import qc_schema_serialize

    options = qc_schema_serialize.flatbuffer_to_option(spec)
    for target in options.target_options.targets if options.target_options else ():
        if target.soc_info.soc_model == soc:
            alone = replace(
                options,
                soc_info=target.soc_info,
                backend_options=target.backend_options[0],
                target_options=None,
            )
            return qc_schema_serialize.option_to_flatbuffer(alone)
    return spec


def has_builder(op_name: str) -> bool:
    from executorch.backends.qualcomm.builders import node_visitor_manager

    return op_name in node_visitor_manager._node_visitor_dict


def builders() -> list[str]:
    from executorch.backends.qualcomm.builders import node_visitor_manager

    return sorted(node_visitor_manager._node_visitor_dict)


def watch_passes(
    around: Callable[[Any, Any, Callable[[], Any]], Any], in_use: Callable[[Any], object]
) -> None:
    """`around(what, module, run)` runs each pass. `in_use` gets each program whose graph is asked for."""
    from torch.fx.passes.infra.pass_base import PassBase
    from torchao.quantization.pt2e import quantize_pt2e

    program = torch.export.ExportedProgram
    call, decompose = PassBase.__call__, program.run_decompositions
    PassBase.__call__ = lambda each, module: around(type(each), module, lambda: call(each, module))
    program.run_decompositions = lambda each, *more, **named: around(
        decompose, each.graph_module, lambda: decompose(each, *more, **named)
    )
    program.graph_module = property(lambda each: in_use(each) or each._graph_module)
    for name in ("_fuse_conv_bn_", "_fuse_linear_bn_"):
        if fuse := getattr(quantize_pt2e, name, None):
            setattr(quantize_pt2e, name, lambda module, fuse=fuse: around(fuse, module, lambda: fuse(module)))


def watch_builders(
    partition: Callable[..., None], tensor: Callable[..., None], built: Callable[..., None]
) -> None:
    """They get each partition's graph, each tensor with its dtype, shape and data, and the partition's
    ops."""
    from executorch.backends.qualcomm.python import PyQnnManagerAdaptor as adaptor
    from executorch.backends.qualcomm.qnn_preprocess import QnnBackend

    plain_tensor, build = adaptor.TensorWrapper, QnnBackend._build_op_wrappers

    class Op(adaptor.PyQnnOpWrapper):
        def __init__(self, name: str, package: str, kind: str) -> None:
            super().__init__(name, package, kind)
            self.kind, self.file = kind, sys._getframe(1).f_code.co_filename
            self.params: dict[str, Any] = {}
            self.inputs: list[Any] = []
            self.outputs: list[Any] = []

        def AddInputTensors(self, tensors: list[Any]) -> None:
            super().AddInputTensors(tensors)
            self.inputs = tensors

        def AddOutputTensors(self, tensors: list[Any]) -> None:
            super().AddOutputTensors(tensors)
            self.outputs = tensors

        def AddScalarParam(self, name: str, dtype: Any, value: dict[str, Any]) -> None:
            super().AddScalarParam(name, dtype, value)
            self.params[name] = value["data"]

        def AddTensorParam(self, name: str, *rest: Any) -> None:
            super().AddTensorParam(name, *rest)
            self.params[name] = rest[3]

    def make_tensor(*arguments: Any) -> Any:
        made = plain_tensor(*arguments)
        tensor(made, int(arguments[2]), arguments[6], arguments[8] if arguments[9] else None)
        return made

    def build_ops(program: Any, *more: Any) -> Any:
        partition(program.graph_module)
        built(ops := build(program, *more))
        return ops

    adaptor.PyQnnOpWrapper, adaptor.TensorWrapper = Op, make_tensor
    QnnBackend._build_op_wrappers = staticmethod(build_ops)


def lower_without_qnn(program: torch.export.ExportedProgram) -> Any:
    """The QNN lowering's Python passes alone, to fill their caches in a process that must not load QNN."""
    from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls
    from executorch.backends.qualcomm.utils import utils

    # Its first call reads the CPU's vendor in a subprocess, which takes a second.
    utils.disable_mkldnn_on_amd()
    for use_fp16 in (False, True):
        backend = utils.generate_htp_compiler_spec(use_fp16=use_fp16)
        socs_of(utils.generate_qnn_executorch_compiler_spec(utils.QcomChipset[DEFAULT_SOC], backend))
    passes = get_qnn_pass_manager_cls(backend.backend_type)()
    program = passes.transform_for_export_pipeline(program)
    return to_edge_transform_and_lower(
        program,
        transform_passes=passes.get_to_edge_transform_passes(program),
        compile_config=utils.qnn_edge_config(),
    )


def register_custom_ops() -> None:
    from executorch.backends.qualcomm.builders.node_visitor_manager import register_node_visitor

    from suite.flows.executorch.custom_ops import SplitSix

    register_node_visitor(SplitSix)


def send_sdk_facts(_: None, send: Callable[..., None]) -> None:
    """With an SDK's constraints, the quantizer validates, and so refuses more."""
    from executorch.backends.qualcomm.quantizer import backend_opinfo_adapter

    send(backend_opinfo=bool(backend_opinfo_adapter._HAS_BACKEND_OPINFO))


def parse_once() -> None:
    """One lowering starts `flatc` nine times for the same few bytes, and parses 30 ops' schemas thrice."""
    from executorch.backends.qualcomm.partition.utils import get_skip_decomp_table
    from executorch.backends.qualcomm.serialization import qc_schema_serialize
    from executorch.exir.program import _program

    native, schemas = _program._pybind_schema_to_native_schema, {}
    for operator in get_skip_decomp_table():
        schemas[str(operator._schema)] = native(operator._schema)
    _program._pybind_schema_to_native_schema = lambda schema: schemas.get(str(schema)) or native(schema)

    parse = cache(qc_schema_serialize._convert_to_object)
    qc_schema_serialize._convert_to_object = lambda data, kind, schema: copy.deepcopy(
        parse(bytes(data), kind, schema)
    )
    write, written = qc_schema_serialize._convert_to_flatbuffer, {}

    def write_once(options: Any, schema: str) -> bytes:
        if (key := (repr(options), schema)) not in written:
            written[key] = write(options, schema)
        return written[key]

    qc_schema_serialize._convert_to_flatbuffer = write_once


def look_for_qat_only_where_it_can_be() -> None:
    """For any graph with a batch norm, `convert_pt2e` exports 96 patterns, which takes 20 s.

    Each holds a square root and a division, so none matches a graph without both.
    """
    from torchao.quantization.pt2e import qat_utils

    fold, in_each = (
        qat_utils._fold_conv_bn_qat_helper,
        {torch.ops.aten.sqrt.default, torch.ops.aten.div.Tensor},
    )

    def fold_if_possible(module: torch.fx.GraphModule, *more: Any, **named: Any) -> Any:
        if in_each <= {node.target for node in module.graph.nodes}:
            return fold(module, *more, **named)
        # It also tidies the graph, so it runs, with no options to make patterns of.
        qat_utils.itertools = SimpleNamespace(product=lambda *_: ())
        try:
            return fold(module, *more, **named)
        finally:
            qat_utils.itertools = itertools

    qat_utils._fold_conv_bn_qat_helper = fold_if_possible
