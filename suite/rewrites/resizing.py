"""Other spellings of interpolation.

Interpolation treats each axis alone. So the op itself is run along one axis at a time, on a row of positions
or on an identity matrix, and its answer shows which inputs each output takes. That follows every mode.
"""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from torch.fx import Node

from suite.rewrites.chains import Chain, OnnxChain, TorchChain
from suite.rewrites.onnx_edits import NodeWriter, attribute_of, each_onnx_node, shape_of, stored_input
from suite.rewrites.torch_edits import arguments_of, each_torch_node, example

NEAREST_RESIZES = (
    "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d",
    "_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d",
)  # fmt: skip
WEIGHTED_RESIZES = (
    "upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d",
    "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa",
)  # fmt: skip
# Resizes each row of a matrix, as the model's op resizes the axis of this number.
RowResizer = Callable[[int, np.ndarray], np.ndarray]


def _resize_by_gathers(chain: Chain, axes: range, resize_rows: RowResizer) -> bool:
    for axis in axes:
        (positions,) = resize_rows(axis, np.arange(chain.shape[axis], dtype=np.float32)[None])
        chain.gather(axis, positions.round().astype(int).tolist())
    return chain.finish()


def _resize_by_matrices(chain: Chain, axes: range, resize_rows: RowResizer) -> bool:
    for axis in axes:
        chain.mix(axis, resize_rows(axis, np.eye(chain.shape[axis], dtype=np.float32)).T)
    return chain.finish()


def _torch_row_resizer(node: Node) -> RowResizer:
    spatial_count = example(node).ndim - 2

    def resize_rows(axis: int, rows: np.ndarray) -> np.ndarray:
        def only_on_axis(values: list[float]) -> list[float]:
            """Leave each other axis at a size of 2, or a scale of 1. Some kernels treat a size of 1 apart."""
            idle = 2 if isinstance(values[0], int) else 1.0
            return [value if number == axis - 2 else idle for number, value in enumerate(values)]

        _, *named = arguments_of(node).items()
        arguments = {name: only_on_axis(value) if isinstance(value, list) else value for name, value in named}
        # One overload has a list of scales, and the other has an argument for each axis.
        scale_names = [name for name in arguments if name.startswith("scales")]
        arguments |= {name: None for number, name in enumerate(scale_names) if number != axis - 2}
        along_last = torch.from_numpy(rows).expand(*[2] * (spatial_count - 1), 1, *rows.shape)
        images = along_last.movedim((-2, -3, -1), (0, 1, axis)).contiguous()
        return node.target(images, **arguments).movedim(axis, 1).flatten(2)[:, :, 0].numpy()

    return resize_rows


@each_torch_node(*NEAREST_RESIZES)
def resize_as_gather_in_torch(node: Node) -> bool:
    return _resize_by_gathers(TorchChain(node), range(2, example(node).ndim), _torch_row_resizer(node))


@each_torch_node(*WEIGHTED_RESIZES)
def resize_as_matmul_in_torch(node: Node) -> bool:
    if not example(node).is_floating_point():
        return False
    return _resize_by_matrices(TorchChain(node), range(2, example(node).ndim), _torch_row_resizer(node))


def _onnx_row_resizer(node: ir.Node) -> RowResizer | None:
    """Return None for a Resize that crops, that keeps the aspect ratio, or whose scales are not stored."""
    crops = attribute_of(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
    has_sizes = len(node.inputs) > 3 and node.inputs[3] is not None
    stored_scales = stored_input(node, 2)
    keeps_ratio = attribute_of(node, "keep_aspect_ratio_policy", "stretch") != "stretch"
    if crops or keeps_ratio or (stored_scales is None and not has_sizes):
        return None
    sizes = shape_of(node.outputs[0])
    scales = np.ones(len(sizes), np.float32)
    if not has_sizes:
        scales[list(attribute_of(node, "axes", range(len(sizes))))] = stored_scales
    attributes = {name: attribute.value for name, attribute in node.attributes.items() if name != "axes"}
    inputs = ["rows", "", "", "target"] if has_sizes else ["rows", "", "target"]
    evaluator = ReferenceEvaluator(helper.make_node("Resize", inputs, ["resized"], **attributes))

    def resize_rows(axis: int, rows: np.ndarray) -> np.ndarray:
        if sizes[axis] == rows.shape[1] and scales[axis] == 1:
            return rows
        target = np.array([len(rows), sizes[axis]]) if has_sizes else np.array([1, scales[axis]], np.float32)
        return evaluator.run(None, {"rows": rows, "target": target})[0]

    return resize_rows


@each_onnx_node("Resize")
def resize_as_gather_in_onnx(node: ir.Node) -> bool:
    resize_rows = _onnx_row_resizer(node)
    if resize_rows is None or attribute_of(node, "mode", "nearest") != "nearest":
        return False
    chain = OnnxChain(NodeWriter(node))
    return _resize_by_gathers(chain, range(len(chain.shape)), resize_rows)


@each_onnx_node("Resize")
def resize_as_matmul_in_onnx(node: ir.Node) -> bool:
    resize_rows = _onnx_row_resizer(node)
    is_weighted = attribute_of(node, "mode", "nearest") != "nearest"
    if resize_rows is None or not (is_weighted and node.inputs[0].dtype.is_floating_point()):
        return False
    chain = OnnxChain(NodeWriter(node))
    return _resize_by_matrices(chain, range(len(chain.shape)), resize_rows)
