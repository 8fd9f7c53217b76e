"""How the suite's own custom ops reach HTP through ExecuTorch."""

from typing import Any

import numpy as np
import torch
from executorch.backends.qualcomm.builders.node_visitor import NodeVisitor
from executorch.backends.qualcomm.builders.qnn_constants import QNN_OP_PACKAGE_NAME_QTI_AISW, OpSplit
from executorch.backends.qualcomm.python import PyQnnManagerAdaptor as qnn
from executorch.backends.qualcomm.utils.constants import QCOM_DATA

_NATIVE = qnn.Qnn_TensorType_t.QNN_TENSOR_TYPE_NATIVE
_UINT32 = qnn.Qnn_DataType_t.QNN_DATATYPE_UINT_32


class SplitSix(NodeVisitor):
    """`lowercheck::split6` as QNN's own Split, so it needs no op package and none of the SDK's headers."""

    target = ("lowercheck.split6.default",)

    def define_node(self, node: torch.fx.Node, wrappers: dict[Any, Any]) -> Any:
        source = self.get_node(node.args[0])
        whole = self.get_tensor(source, node)
        parts = range(len(node.meta["val"]))
        cuts = np.arange(1, len(parts), dtype=np.uint32) * np.uint32(whole.shape[-1] // len(parts))

        split = qnn.PyQnnOpWrapper(node.name, QNN_OP_PACKAGE_NAME_QTI_AISW, OpSplit.op_name)
        split.AddInputTensors([self.define_tensor(source, node, whole, _NATIVE, wrappers)])
        split.AddOutputTensors(
            [
                self.define_tensor(
                    node, node, self.get_tensor(node, node, i), _NATIVE, wrappers, wrapper_idx=i
                )
                for i in parts
            ]
        )
        split.AddTensorParam(OpSplit.param_split_index, _UINT32, 1, [len(cuts)], cuts, True)
        split.AddScalarParam(OpSplit.param_axis, _UINT32, {QCOM_DATA: np.uint32(whole.dim() - 1)})
        return split
