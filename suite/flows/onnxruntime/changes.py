"""Warns where a lowering departs from the model or the settings that the user gave. Runs in the child."""

from collections import Counter

import onnx

from suite.flows import htp
from suite.flows.base import Flow, Job, precision_of
from suite.flows.lowering import Setup
from suite.flows.onnxruntime import channels, source

_OPS_NAMED = 4
_WEIGHTS_OF_OTHER_BITS = {
    onnx.TensorProto.INT4: 4,
    onnx.TensorProto.UINT4: 4,
    onnx.TensorProto.INT16: 16,
    onnx.TensorProto.UINT16: 16,
}


def warn_of_settings(flow: Flow, job: Job) -> None:
    """Warn of sizes that were fixed, and of options that this model or its recipe overrides."""
    if job.onnx_model and job.fixed_dimensions:
        fixed = ", ".join(f"{name}={size}" for name, size in job.fixed_dimensions.items())
        job.warn(
            f"symbolic dimensions were fixed for this run: {fixed}. As the file stands, ONNX Runtime runs "
            "every node with a symbolic size on the CPU. Fix them with "
            "`python -m onnxruntime.tools.make_dynamic_shape_fixed`"
        )
    if job.recipe.per_channel and job.options.get("per_channel") == "0":
        htp.warn_of_option(job, "per_channel", "the recipe has per_channel = true")
    stays_float = precision_of(flow).is_float and not job.already_quantized
    if stays_float and "offload_graph_io_quantization" in job.options:
        htp.warn_of_option(job, "offload_graph_io_quantization", "nothing is quantized here")


def warn_of_fusions(job: Job, given: onnx.GraphProto, prepared: onnx.GraphProto) -> None:
    """Say which of the ops in a user's ONNX file were replaced before it was quantized."""
    before, after = (
        Counter(node.op_type for node in graph.node if node.op_type != "Constant")
        for graph in (given, prepared)
    )
    if replaced := before - after:
        added = f", and added {_listed(after - before)}" if after - before else ""
        job.warn(
            f"before quantizing, qnn_preprocess_model fused or folded {_listed(replaced)}{added}. "
            "--keep-artifacts gives the model that was checked"
        )


def warn_of_per_tensor_weights(job: Job, graph: onnx.GraphProto) -> None:
    """Say so if per-channel weights, where the user asked for them, leave out some MatMul's weights."""
    if not source.is_per_channel(Setup.of(job)):
        return
    weights = {weight.name for weight in graph.initializer if weight.data_type == onnx.TensorProto.FLOAT}
    operands = {name for node in graph.node if node.op_type == "MatMul" for name in node.input}
    if left_out := weights.intersection(operands).difference(channels.matmul_weights(graph)):
        job.warn(
            f"per_channel leaves one scale for the MatMul weight {min(left_out)}. It reaches only a matrix "
            "that is MatMul's second operand, and that no other op reads"
        )


def warn_of_weight_bits(flow: Flow, job: Job, graph: onnx.GraphProto) -> None:
    """Say so where a model came with weights of other than the 8 bits in its flow's name."""
    stored_dtypes = {weight.name: weight.data_type for weight in graph.initializer}
    bits_before_dequantizing = {
        node.output[0]: _WEIGHTS_OF_OTHER_BITS.get(stored_dtypes.get(node.input[0], 0), 8)
        for node in graph.node
        if node.op_type == "DequantizeLinear"
    }
    products = [node for node in graph.node if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul")]
    bits = {bits_before_dequantizing.get(node.input[1], 8) for node in products}
    for other in sorted(bits - {8}):
        job.warn(
            f"the model came with {other}-bit weights, and kept them: it was not run as {flow.precision}"
        )


def _listed(ops: Counter[str]) -> str:
    """Name the commonest of these ops with their counts, and count the nodes of the rest."""
    commonest = Counter(dict(ops.most_common(_OPS_NAMED)))
    named = ", ".join(f"{op} x{count}" for op, count in commonest.items())
    others = ops.total() - commonest.total()
    return f"{named} and {others} other nodes" if others else named
