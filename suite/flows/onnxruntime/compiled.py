"""Reads what a user's ONNX file with a QNN context holds. Runs in the child."""

from collections import Counter
from pathlib import Path

import onnx

from suite.core.errors import UsageError
from suite.flows import graphs
from suite.flows.base import Built, Flow, Job, Lowered, Skip
from suite.flows.htp import qairt
from suite.flows.onnxruntime.source import CONVERSIONS, PROVIDER


def adopt(flow: Flow, job: Job, file: Path, outputs: int | None) -> Lowered:
    if file.suffix.lower() != ".onnx" or flow.control:
        raise Skip(f"{flow.name} cannot run this compiled file")
    model = onnx.load(file, format="protobuf", load_external_data=False)
    graph = model.graph
    contexts = [
        {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        for node in graph.node
        if node.op_type == "EPContext"
    ]
    if foreign := {each.get("source", b"").decode() for each in contexts} - {"QNN", PROVIDER, ""}:
        raise UsageError(
            f"{file.name} was compiled for {min(foreign)}, and not for QNN. Give the model before that."
        )
    cpu = Counter(node.op_type for node in graph.node if node.op_type != "EPContext")
    # Such as v2:6:2.51.0:5.51.0:0:57:0:0, whose sixth field lists the SoCs.
    compatibility = {each.key: each.value for each in model.metadata_props}.get(
        f"ep_compatibility_info.{PROVIDER}", ""
    )
    socs = compatibility.split(":")[5:6] if compatibility.startswith("v2:") else []
    constants = {each.name for each in graph.initializer}
    built = Built(
        inputs=[slot(each) for each in graph.input if each.name not in constants],
        outputs=list(map(slot, graph.output)),
        socs=[int(each) for field in socs for each in field.split(",") if each.isdecimal() and int(each)],
        qairt=qairt.build_named_in(contexts[0].get("ep_sdk_version", b"")),
        quantized=any(op in cpu for op in CONVERSIONS)
        or any(b"QuantizeLinear" in _binary(file, e) for e in contexts),
    )
    beside = [file.parent / each["ep_cache_context"].decode() for each in contexts if _is_beside(each)]
    where = graphs.split_placement({}, cpu, len(contexts), CONVERSIONS.__contains__)
    return Lowered(artifact=file, built=built, also_kept=beside, **where)


def _is_beside(context: dict[str, bytes]) -> bool:
    return not context.get("embed_mode", 1) and bool(context.get("ep_cache_context"))


def _binary(file: Path, context: dict[str, bytes]) -> bytes:
    held = context.get("ep_cache_context", b"")
    return (file.parent / held.decode()).read_bytes() if _is_beside(context) else held


def slot(value: onnx.ValueInfoProto) -> tuple[str, list[int | None]]:
    tensor = value.type.tensor_type
    sizes = [each.dim_value if each.HasField("dim_value") else None for each in tensor.shape.dim]
    return onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name, sizes
