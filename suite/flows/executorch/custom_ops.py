"""Gives ExecuTorch a QNN builder for each custom op whose case registered a QNN equivalent."""

from typing import Any

import numpy as np
import torch
from executorch.backends.qualcomm.builders.node_visitor import NodeVisitor
from executorch.backends.qualcomm.builders.node_visitor_manager import register_node_visitor
from executorch.backends.qualcomm.builders.qnn_constants import QNN_OP_PACKAGE_NAME_QTI_AISW
from executorch.backends.qualcomm.python import PyQnnManagerAdaptor as qnn
from executorch.backends.qualcomm.utils.constants import QCOM_DATA

from suite.flows.custom_ops import qnn_lowerings

_NATIVE = qnn.Qnn_TensorType_t.QNN_TENSOR_TYPE_NATIVE
_PARAMETER_DTYPES = {
    "bool": qnn.Qnn_DataType_t.QNN_DATATYPE_BOOL_8,
    "float32": qnn.Qnn_DataType_t.QNN_DATATYPE_FLOAT_32,
    "int32": qnn.Qnn_DataType_t.QNN_DATATYPE_INT_32,
    "uint32": qnn.Qnn_DataType_t.QNN_DATATYPE_UINT_32,
}


def register_builders() -> None:
    """Register a builder for each custom op that has a QNN equivalent in this process."""
    EquivalentOpBuilder.target = tuple(qnn_lowerings())
    register_node_visitor(EquivalentOpBuilder)


class EquivalentOpBuilder(NodeVisitor):
    """Builds a custom op as one of QNN's own ops, which needs no op package and none of the SDK's headers."""

    # The names of the ops that ExecuTorch hands to this builder.
    target: tuple[str, ...] = ()

    def define_node(self, node: torch.fx.Node, wrappers: dict[Any, Any]) -> Any:
        arguments, keywords = torch.fx.map_arg((node.args, node.kwargs), lambda source: source.meta["val"])
        equivalent = qnn_lowerings()[node.target.__name__](*arguments, **keywords)

        op = qnn.PyQnnOpWrapper(node.name, QNN_OP_PACKAGE_NAME_QTI_AISW, equivalent.op_type)
        op.AddInputTensors(self._inputs(node, wrappers))
        op.AddOutputTensors(self._outputs(node, wrappers))
        for name, array in equivalent.tensor_params.items():
            _add_tensor_param(op, name, array)
        for name, value in equivalent.scalar_params.items():
            op.AddScalarParam(name, _PARAMETER_DTYPES[value.dtype.name], {QCOM_DATA: value})
        return op

    def _inputs(self, node: torch.fx.Node, wrappers: dict[Any, Any]) -> list[Any]:
        """Define a QNN tensor for each of the node's positional arguments that is a tensor."""
        sources = [self.get_node(argument) for argument in node.args if isinstance(argument, torch.fx.Node)]
        return [
            self.define_tensor(source, node, self.get_tensor(source, node), _NATIVE, wrappers)
            for source in sources
        ]

    def _outputs(self, node: torch.fx.Node, wrappers: dict[Any, Any]) -> list[Any]:
        """Define a QNN tensor for each of the node's outputs."""
        if isinstance(node.meta["val"], torch.Tensor):
            return [self.define_tensor(node, node, self.get_tensor(node, node), _NATIVE, wrappers)]
        tensors = [self.get_tensor(node, node, index) for index in range(len(node.meta["val"]))]
        return [
            self.define_tensor(node, node, tensor, _NATIVE, wrappers, wrapper_idx=index)
            for index, tensor in enumerate(tensors)
        ]


def _add_tensor_param(op: Any, name: str, array: np.ndarray) -> None:
    copies_data = True
    op.AddTensorParam(
        name, _PARAMETER_DTYPES[array.dtype.name], array.ndim, list(array.shape), array, copies_data
    )
