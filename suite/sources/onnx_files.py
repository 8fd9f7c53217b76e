"""Reads and writes ONNX files. No other module of this package opens one. Runs in the child.

A user's file may be broken in any way, so `read` refuses a bad one with a message that names the fix.
`save` writes a model where the runtime can open it, and `read_saved` gives a new copy of that to change.
"""

import tempfile
from pathlib import Path

import onnx
import onnx_ir as ir

from suite.core.errors import UsageError

# One protobuf holds at most 2 GiB, so larger weights than this are saved in a file of their own.
_MAX_INLINE_BYTES = 2**30


def read(path: Path) -> ir.Model:
    """Read a user's model. Weights in other files are checked to be whole, and are read only when used."""
    model = ir.from_proto(_read_proto(path))
    ir.external_data.set_base_dir(model.graph, path.parent)
    for value in model.graph.initializers.values():
        if isinstance(value.const_value, ir.ExternalTensor):
            _require_whole_data(path, value.const_value)
    return model


def save(model: ir.Model) -> Path:
    """Save a model in a new temporary folder, and return the file's path."""
    path = Path(tempfile.mkdtemp(), "model.onnx")
    weight_bytes = sum(value.const_value.nbytes for value in model.graph.initializers.values())
    if weight_bytes > _MAX_INLINE_BYTES:
        ir.save(model, path, external_data="model.onnx.data")
    else:
        ir.save(ir.external_data.load_to_model(model), path)
    return path


def read_saved(path: Path) -> ir.Model:
    """Read a model that `save` wrote."""
    return ir.load(path)


def input_dtypes(path: Path) -> set[str]:
    """Name the dtypes of the inputs that a caller must give, without loading the weights."""
    graph = _read_proto(path).graph
    constants = {initializer.name for initializer in graph.initializer}
    element_types = {value.type.tensor_type.elem_type for value in graph.input if value.name not in constants}
    return {onnx.helper.tensor_dtype_to_np_dtype(element_type).name for element_type in element_types}


def holds_context(path: Path) -> bool:
    """Say whether an ONNX file was compiled. If so, refuse it unless the files that it names are there."""
    graph = _read_proto(path).graph
    context_nodes = [node for node in graph.node if node.op_type == "EPContext"]
    if not context_nodes:
        return False
    for node in context_nodes:
        if name := _context_file_of(node):
            _require_beside(path, "context", name)
    entries = [entry for tensor in graph.initializer for entry in tensor.external_data]
    for name in sorted({entry.value for entry in entries if entry.key == "location"}):
        _require_beside(path, "data", name)
    return True


def _read_proto(path: Path) -> onnx.ModelProto:
    """Parse a user's file without its external data, and refuse one that is no whole model."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise UsageError(
            f"{path.name} is truncated, or is not an ONNX model ({error}). Copy it again."
        ) from None
    if not (proto.graph.output and proto.opset_import):
        raise UsageError(f"{path.name} is empty or truncated: it has no outputs or no opset. Copy it again.")
    return proto


def _context_file_of(node: onnx.NodeProto) -> str:
    """Name the file that holds an EPContext node's context, or return "" if the node names none."""
    attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
    is_embedded = attributes.get("embed_mode", 1)
    return "" if is_embedded else attributes.get("ep_cache_context", b"").decode()


def _require_beside(model: Path, kind: str, name: str) -> None:
    try:
        # Opening the file also makes it a part of the case's fingerprint.
        (model.parent / name).open("rb").close()
    except OSError:
        raise _missing_file(model, kind, name) from None


def _require_whole_data(model: Path, tensor: ir.ExternalTensor) -> None:
    data_file = Path(tensor.path)
    if not data_file.is_file():
        raise _missing_file(model, "data", tensor.location)
    if data_file.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise UsageError(f"the data file {tensor.location} is truncated. Copy it again.")


def _missing_file(model: Path, kind: str, name: str) -> UsageError:
    return UsageError(f"the {kind} file {name} is missing. Put it beside {model.name}.")
