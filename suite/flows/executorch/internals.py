"""Every use of a private ExecuTorch name. tests/test_internals.py fails when one moves.

The Qualcomm backend is imported where it is used: the controls must work without it.
"""

import copy
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from executorch.exir import to_edge_transform_and_lower

from suite.records.runs import DEFAULT_SOC

# The releases whose private names the `watch_` functions replace. Call those functions on no others.
PASS_WATCH_WRITTEN_FOR = {"torch": "2.15", "torchao": "0.18"}
BUILDER_WATCH_WRITTEN_FOR = {"executorch": "1.6"}


def buffer(method: Any, name: str) -> torch.Tensor:
    """Return the present value of a loaded method's mutated buffer."""
    return method._method.get_attribute(name)


def read_pte(data: bytes) -> Any:
    """Parse the bytes of a .pte file."""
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
    targets = several.targets if several else [options]
    return [int(target.soc_info.soc_model) for target in targets]


def spec_for_one_soc(spec: bytes, soc: int) -> bytes:
    """Return a QNN partition's compile spec with only the target of this SoC, if it has several."""
    from executorch.backends.qualcomm.serialization import qc_schema_serialize

    options = qc_schema_serialize.flatbuffer_to_option(spec)
    targets = options.target_options.targets if options.target_options else ()
    for target in targets:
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
    """Tell whether ExecuTorch has a builder that turns this op into QNN's ops."""
    from executorch.backends.qualcomm.builders import node_visitor_manager

    return op_name in node_visitor_manager._node_visitor_dict


def builders() -> list[str]:
    """Return the name of every op that ExecuTorch has a QNN builder for."""
    from executorch.backends.qualcomm.builders import node_visitor_manager

    return sorted(node_visitor_manager._node_visitor_dict)


def watch_passes(
    run_pass: Callable[[Any, Any, Callable[[], Any]], Any], on_program: Callable[[Any], None]
) -> None:
    """From now on, have `run_pass` run each pass, and give `on_program` each program whose graph is read.

    `run_pass` gets the pass's class or function, the graph module, and a function that runs the pass.
    """
    from torch.fx.passes.infra.pass_base import PassBase
    from torchao.quantization.pt2e import quantize_pt2e

    call_pass = PassBase.__call__
    decompose = torch.export.ExportedProgram.run_decompositions

    def watched_call(graph_pass: Any, module: Any) -> Any:
        return run_pass(type(graph_pass), module, lambda: call_pass(graph_pass, module))

    def watched_decompose(program: Any, *arguments: Any, **keywords: Any) -> Any:
        return run_pass(decompose, program.graph_module, lambda: decompose(program, *arguments, **keywords))

    def watched_graph_module(program: Any) -> Any:
        on_program(program)
        return program._graph_module

    def watched_fusion(fuse: Callable[[Any], Any], module: Any) -> Any:
        return run_pass(fuse, module, lambda: fuse(module))

    PassBase.__call__ = watched_call
    torch.export.ExportedProgram.run_decompositions = watched_decompose
    torch.export.ExportedProgram.graph_module = property(watched_graph_module)
    for name in ("_fuse_conv_bn_", "_fuse_linear_bn_"):
        if fuse := getattr(quantize_pt2e, name, None):
            setattr(quantize_pt2e, name, partial(watched_fusion, fuse))


def watch_builders(
    on_partition: Callable[..., None], on_tensor: Callable[..., None], on_ops: Callable[..., None]
) -> None:
    """From now on, report what ExecuTorch's builders give QNN.

    `on_partition` gets a partition's graph before it is built, and `on_ops` gets its ops afterwards.
    `on_tensor` gets each QNN tensor with its dtype, its quantization, its shape, and its data if it is a
    constant.
    """
    from executorch.backends.qualcomm.python import PyQnnManagerAdaptor as adaptor
    from executorch.backends.qualcomm.qnn_preprocess import QnnBackend

    make_tensor, build_ops = adaptor.TensorWrapper, QnnBackend._build_op_wrappers

    def watched_make_tensor(*arguments: Any) -> Any:
        tensor = make_tensor(*arguments)
        dtype, shape, data, is_constant = arguments[2], arguments[6], arguments[8], arguments[9]
        on_tensor(tensor, int(dtype), arguments[4], shape, data if is_constant else None)
        return tensor

    def watched_build_ops(program: Any, *arguments: Any) -> Any:
        on_partition(program.graph_module)
        ops = build_ops(program, *arguments)
        on_ops(ops)
        return ops

    adaptor.PyQnnOpWrapper = _recording_op_class()
    adaptor.TensorWrapper = watched_make_tensor
    QnnBackend._build_op_wrappers = staticmethod(watched_build_ops)


def watch_quantizer(keeps_annotator: Callable[[Any], bool], keeps_observer: Callable[[type], bool]) -> None:
    """From now on, have the quantizer ask before it uses an annotator's function or an observer's class.

    An op whose annotator is refused gets no annotation. A plain observer takes the place of a refused one.
    """
    from executorch.backends.qualcomm.quantizer.quantizer import QnnQuantizer
    from torchao.quantization.pt2e import MinMaxObserver, PerChannelMinMaxObserver
    from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY, QuantizationSpec

    config_of, annotate = QnnQuantizer._get_quant_config, QnnQuantizer.annotate

    def watched_config_of(quantizer: Any, node: torch.fx.Node) -> Any:
        config, rule = config_of(quantizer, node), quantizer._rules_map.get(node.target)
        return None if config and rule and not keeps_annotator(rule.annotate_fn) else config

    def watched_spec(spec: Any) -> Any:
        if not isinstance(spec, QuantizationSpec):
            return spec
        observer = spec.observer_or_fake_quant_ctr
        # Each call of `with_args` wraps the class once more.
        while hasattr(observer, "p"):
            observer = observer.p.func
        if keeps_observer(observer):
            return spec
        is_per_channel = spec.qscheme in (torch.per_channel_affine, torch.per_channel_symmetric)
        return replace(
            spec, observer_or_fake_quant_ctr=PerChannelMinMaxObserver if is_per_channel else MinMaxObserver
        )

    def watched_annotate(quantizer: Any, module: torch.fx.GraphModule) -> torch.fx.GraphModule:
        module = annotate(quantizer, module)
        for node in module.graph.nodes:
            if annotation := node.meta.get(Q_ANNOTATION_KEY):
                annotation.output_qspec = watched_spec(annotation.output_qspec)
                for source, spec in (annotation.input_qspec_map or {}).items():
                    annotation.input_qspec_map[source] = watched_spec(spec)
        return module

    QnnQuantizer._get_quant_config = watched_config_of
    QnnQuantizer.annotate = watched_annotate


def keep_no_op_whole() -> None:
    """From now on, let ExecuTorch decompose the ops that the QNN partitioner would keep whole."""
    from executorch.backends.qualcomm.partition.qnn_partitioner import QnnPartitioner

    QnnPartitioner.ops_to_not_decompose = lambda partitioner, program: ([], None)


def _recording_op_class() -> type:
    """Return a subclass of ExecuTorch's QNN op that keeps what it is given. The native class hides it."""
    from executorch.backends.qualcomm.python import PyQnnManagerAdaptor as adaptor

    class RecordingQnnOp(adaptor.PyQnnOpWrapper):
        def __init__(self, name: str, package: str, kind: str) -> None:
            super().__init__(name, package, kind)
            self.kind = kind
            # The caller is the builder that makes this op.
            self.file = sys._getframe(1).f_code.co_filename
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

        def AddTensorParam(self, name: str, dtype: Any, rank: int, shape: Any, data: Any, *rest: Any) -> None:
            super().AddTensorParam(name, dtype, rank, shape, data, *rest)
            self.params[name] = data

    return RecordingQnnOp


def lower_without_qnn(program: torch.export.ExportedProgram) -> Any:
    """Run only the Python passes of a QNN lowering, in a process that must not load QNN."""
    from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls
    from executorch.backends.qualcomm.utils import utils

    # The first call of this function reads the CPU's vendor in a subprocess, which takes a second.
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


def send_sdk_facts(_: None, send: Callable[..., None]) -> None:
    """Send whether the SDK gives the quantizer HTP's constraints. With those, the quantizer refuses more."""
    from executorch.backends.qualcomm.quantizer import backend_opinfo_adapter

    send(backend_opinfo=bool(backend_opinfo_adapter._HAS_BACKEND_OPINFO))


def parse_once() -> None:
    """Make ExecuTorch remember what it parses again and again in each lowering."""
    _parse_op_schemas_once()
    _convert_options_once()


def _parse_op_schemas_once() -> None:
    """Parse now the schemas of the 30 ops that are kept whole for HTP. A lowering parses each three times."""
    from executorch.backends.qualcomm.partition.utils import get_skip_decomp_table
    from executorch.exir.program import _program

    parse = _program._pybind_schema_to_native_schema
    parsed = {str(operator._schema): parse(operator._schema) for operator in get_skip_decomp_table()}
    _program._pybind_schema_to_native_schema = lambda schema: parsed.get(str(schema)) or parse(schema)


def _convert_options_once() -> None:
    """Remember the conversions of QNN's options. A lowering starts `flatc` nine times for the same bytes."""
    from executorch.backends.qualcomm.serialization import qc_schema_serialize

    parse = cache(qc_schema_serialize._convert_to_object)
    write = qc_schema_serialize._convert_to_flatbuffer
    written: dict[tuple[str, str], bytes] = {}

    def parse_to_copy(data: bytes, kind: type, schema: str) -> Any:
        # The caller may change the options that it gets.
        return copy.deepcopy(parse(bytes(data), kind, schema))

    def write_once(options: Any, schema: str) -> bytes:
        key = (repr(options), schema)
        if key not in written:
            written[key] = write(options, schema)
        return written[key]

    qc_schema_serialize._convert_to_object = parse_to_copy
    qc_schema_serialize._convert_to_flatbuffer = write_once


def look_for_qat_only_where_it_can_be() -> None:
    """Stop `convert_pt2e` from searching a graph for QAT patterns that cannot be in it.

    For any graph with a batch norm it exports 96 patterns, which takes 20 s. Each pattern holds a square root
    and a division, so none matches a graph without both.
    """
    from torchao.quantization.pt2e import qat_utils

    fold = qat_utils._fold_conv_bn_qat_helper
    ops_in_every_pattern = {torch.ops.aten.sqrt.default, torch.ops.aten.div.Tensor}

    def fold_if_possible(module: torch.fx.GraphModule, *more: Any, **named: Any) -> Any:
        if ops_in_every_pattern <= {node.target for node in module.graph.nodes}:
            return fold(module, *more, **named)
        # The helper also tidies the graph. So it still runs, but with no options to make patterns of.
        qat_utils.itertools = SimpleNamespace(product=lambda *_: ())
        try:
            return fold(module, *more, **named)
        finally:
            qat_utils.itertools = itertools

    qat_utils._fold_conv_bn_qat_helper = fold_if_possible
