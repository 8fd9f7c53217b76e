"""The passes with which one graph can mix 8 bits, 16 bits, float and the CPU. build.py holds this code.

ExecuTorch folds every quantize and dequantize op into its neighbours, and puts conversions back only at a
partition's edges. So a float op beside a quantized one is left half quantized, and HTP refuses it.
"""

import operator
from collections.abc import Callable, Collection, Iterable
from typing import Any

import torch
from executorch.backends.qualcomm._passes import AnnotateQuantAttrs, LayoutTransform, RemoveRedundancy
from executorch.backends.qualcomm._passes.qnn_pass_manager import get_qnn_pass_manager_cls
from executorch.backends.qualcomm.builders.node_visitor import (
    PER_TENSOR_ENCODING,
    NodeVisitor,
    dq_ops,
    q_ops,
)
from executorch.backends.qualcomm.builders.node_visitor_manager import register_node_visitor
from executorch.backends.qualcomm.python import PyQnnManagerAdaptor
from executorch.backends.qualcomm.quantizer.observers.concat_observer import ConcatObserver
from executorch.exir.dialects._ops import ops as exir_ops
from executorch.exir.pass_base import ExportPass, PassResult

from suite.flows.executorch.origins import origin, origin_in

# This copy stands for a change of number format. ExecuTorch has no builder for it, and removes a model's own.
CONVERSION = exir_ops.edge.aten.alias_copy.default


class ConversionBuilder(NodeVisitor):
    """Builds QNN's Quantize, Dequantize or Convert, by which sides of a conversion are quantized."""

    target = ("aten.alias_copy.default",)

    def define_node(self, node: torch.fx.Node, nodes_to_wrappers: Any) -> Any:
        source = self.get_node(node.args[0])
        native = PyQnnManagerAdaptor.Qnn_TensorType_t.QNN_TENSOR_TYPE_NATIVE
        tensors = [
            self.define_tensor(side, node, self.get_tensor(side, node), native, nodes_to_wrappers)
            for side in (source, node)
        ]
        if not node.meta.get("quant_attrs"):
            kind = "Dequantize"
        else:
            kind = "Convert" if source.meta.get("quant_attrs") else "Quantize"
        conversion = PyQnnManagerAdaptor.PyQnnOpWrapper(node.name, "qti.aisw", kind)
        conversion.AddInputTensors(tensors[:1])
        conversion.AddOutputTensors(tensors[1:])
        return conversion


def link_concat_observers(prepared: torch.fx.GraphModule) -> None:
    """Tell each `cat`'s observer which observers its inputs have, so that it can give them all one range.

    Left to itself, it takes each input's first reader, which may be a float op or have another width.
    """
    for observer in prepared.modules():
        if isinstance(observer, ConcatObserver):
            observed = [node for node in observer.concat_node.args[0] if node.op == "call_module"]
            observer.input_observers = [prepared.get_submodule(node.target) for node in observed]


def holds_floats(node: torch.fx.Node) -> bool:
    value = node.meta.get("val")
    tensors = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(tensor, torch.Tensor) and tensor.is_floating_point() for tensor in tensors)


def integer_range(node: torch.fx.Node) -> tuple[int, int]:
    """Return the least and the greatest integer of an op that quantizes or dequantizes a whole tensor."""
    return node.args[3], node.args[4]


def joins_two_widths(node: torch.fx.Node) -> bool:
    """Tell whether an op's data has 8 bits on one side and 16 on another, which HTP's kernels refuse."""
    results = [node, *(user for user in node.users if user.target is operator.getitem)]
    quantizers = [user for result in results for user in result.users if user.target in q_ops]
    # Later arguments may be weights, whose width rightly differs.
    data = node.args[0] if node.args else []
    sources = data if isinstance(data, list | tuple) else [data]
    dequantizers = [source for source in sources if getattr(source, "target", None) in dq_ops]
    sides = [side for side in (*dequantizers, *quantizers) if side.target in PER_TENSOR_ENCODING]
    return {(0, 255), (0, 65535)} <= set(map(integer_range, sides))


def float_region(starts: Iterable[torch.fx.Node]) -> set[torch.fx.Node]:
    """Return these nodes, and every node that exchanges floats with one of them with no quantizer between."""
    region = set()
    waiting = list(starts)
    while waiting:
        node = waiting.pop()
        if node in region or node.op == "output" or node.target in q_ops or node.target in dq_ops:
            continue
        region.add(node)
        waiting += filter(holds_floats, node.all_input_nodes)
        if holds_floats(node):
            waiting += node.users
    return region


def needs_conversion(source: torch.fx.Node, reader: torch.fx.Node, floats: Collection[torch.fx.Node]) -> bool:
    """Tell whether a tensor changes its number format on the way from `source` to `reader`."""
    is_dequantized = source.target in dq_ops and source.target in PER_TENSOR_ENCODING
    if reader.target not in q_ops or reader.target not in PER_TENSOR_ENCODING:
        return is_dequantized and reader in floats
    return integer_range(source) != integer_range(reader) if is_dequantized else source in floats


def convert_for(reader: torch.fx.Node, source: torch.fx.Node) -> None:
    """Have `reader` take the value of `source` through a conversion."""
    with reader.graph.inserting_before(reader):
        conversion = reader.graph.call_function(CONVERSION, (source,))
    conversion.meta["val"] = source.meta["val"]
    reader.replace_input_with(source, conversion)


class InsertConversions(ExportPass):
    """Puts a conversion wherever a tensor passes between float, 8 bits and 16 bits."""

    def __init__(self, in_float: Collection[str]) -> None:
        super().__init__()
        self.in_float = set(in_float)

    def call(self, module: torch.fx.GraphModule) -> PassResult:
        nodes = list(module.graph.nodes)
        floats = float_region(
            node for node in nodes if origin(node) in self.in_float or joins_two_widths(node)
        )
        for node in nodes:
            for source in node.all_input_nodes:
                if needs_conversion(source, node, floats):
                    convert_for(node, source)
        module.recompile()
        return PassResult(module, modified=True)


class KeepOnCpu(ExportPass):
    """Marks nodes so that the partitioner leaves them on the CPU."""

    def __init__(self, on_cpu: Collection[str]) -> None:
        super().__init__()
        self.on_cpu = set(on_cpu)

    def call(self, module: torch.fx.GraphModule) -> PassResult:
        for node in module.graph.nodes:
            if origin(node) in self.on_cpu:
                node.meta["fallback_node"] = True
        return PassResult(module, modified=True)


def decomposed_for_cpu(
    program: torch.export.ExportedProgram, on_cpu: Collection[str]
) -> torch.export.ExportedProgram:
    """Decompose these nodes, since an op that ExecuTorch keeps whole for HTP has no kernel on the CPU."""

    def only_on_cpu(decompose: Callable[..., Any]) -> Callable[..., Any]:
        def decompose_if_on_cpu(*arguments: Any, **keywords: Any) -> Any:
            is_on_cpu = origin_in(torch.fx.traceback.get_current_meta()) in on_cpu
            return decompose(*arguments, **keywords) if is_on_cpu else NotImplemented

        return decompose_if_on_cpu

    table = torch.export.default_decompositions()
    decomposed_ops: set[Any] = set()
    # An op may decompose into another that is kept whole, as attention does into matmul.
    while True:
        ops = {node.target for node in program.graph.nodes if origin(node) in on_cpu and node.target in table}
        if ops <= decomposed_ops:
            return program
        decomposed_ops |= ops
        program = program.run_decompositions({op: only_on_cpu(table[op]) for op in decomposed_ops})


def add_conversions(passes: dict[str, Any], in_float: Collection[str]) -> None:
    """Add `InsertConversions` to `passes`, at the point where the quantize ops are still in the graph."""
    register_node_visitor(ConversionBuilder)
    LayoutTransform.layout_agnostic_ops.add(CONVERSION)
    passes["passes_job"][InsertConversions] = {
        "activate": True,
        "args_kwargs_defaults": {"in_float": in_float},
    }
    passes["dep_table"][InsertConversions] = [RemoveRedundancy]
    passes["dep_table"][AnnotateQuantAttrs].append(InsertConversions)


def add_cpu_nodes(passes: dict[str, Any], on_cpu: Collection[str]) -> None:
    passes["passes_job"][KeepOnCpu] = {"activate": True, "args_kwargs_defaults": {"on_cpu": on_cpu}}


def default_passes() -> dict[str, Any]:
    """Return the arguments that give a lowering ExecuTorch's own passes for HTP, and their order."""
    manager = get_qnn_pass_manager_cls()
    return {
        "passes_job": manager.get_capture_program_passes(),
        "dep_table": manager.get_passes_dependency_for_capture_program(),
    }
