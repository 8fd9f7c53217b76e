"""What can be told of a model file without loading its model. Runs in the child."""

import io
import zipfile
from pathlib import Path

import onnx
import torch

from suite.core.errors import UsageError
from suite.sources.subject import tensors_of


def read_onnx(path: Path) -> onnx.ModelProto:
    """Without its external data."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise UsageError(
            f"{path.name} is truncated, or is not an ONNX model ({error}). Copy it again."
        ) from None
    if not (proto.graph.output and proto.opset_import):
        raise UsageError(f"{path.name} is empty or truncated: it has no outputs or no opset. Copy it again.")
    return proto


def holds_context(path: Path) -> bool:
    """Whether an ONNX file was compiled. The contexts and the data that are beside it must be there."""
    graph = read_onnx(path).graph
    contexts = [node for node in graph.node if node.op_type == "EPContext"]
    for node in contexts:
        given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if not given.get("embed_mode", 1) and (name := given.get("ep_cache_context", b"").decode()):
            _require_beside(path, "context", name)
    if contexts:
        entries = [entry for tensor in graph.initializer for entry in tensor.external_data]
        for name in sorted({entry.value for entry in entries if entry.key == "location"}):
            _require_beside(path, "data", name)
    return bool(contexts)


def _require_beside(path: Path, kind: str, name: str) -> None:
    try:
        # Opening it also makes it a part of the fingerprint.
        (path.parent / name).open("rb").close()
    except OSError:
        raise UsageError(f"the {kind} file {name} is missing. Put it beside {path.name}.") from None


def onnx_input_dtypes(path: Path) -> set[str]:
    graph = read_onnx(path).graph
    constants = {each.name for each in graph.initializer}
    types = {each.type.tensor_type.elem_type for each in graph.input if each.name not in constants}
    return {onnx.helper.tensor_dtype_to_np_dtype(each).name for each in types}


def pt2_input_dtypes(path: Path) -> set[str]:
    with zipfile.ZipFile(path) as archive:
        (name,) = [each for each in archive.namelist() if "/sample_inputs/" in each]
        # An archive is code that runs in any case.
        inputs = torch.load(io.BytesIO(archive.read(name)), weights_only=False)
    return {str(each.dtype).removeprefix("torch.") for each in tensors_of(inputs)}
