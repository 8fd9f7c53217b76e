"""Reads .pt2 archives. No other module of this package opens one. Runs in the child.

An archive names the classes that its model returns, and torch refuses to load it where their library is not
installed. Only the tensors matter here, so such classes are replaced by dicts and tuples first.
"""

import io
import json
import logging
import operator
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from importlib import import_module
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import IO, Any

import torch

from suite.core.errors import UsageError
from suite.sources.tensors import dtype_name, tensors_of

_HOW_TO_SAVE = "Save it with torch.export.save(torch.export.export(model, inputs), path)."
# How the name of the member that holds the graph ends: since torch 2.8, and before it.
_GRAPH_FILES = ("/models/model.json", "serialized_exported_program.json")
# torch reads these containers without any import. None is a leaf.
_PLAIN_TYPES = (None, "builtins.tuple", "builtins.list", "builtins.dict", "collections.OrderedDict")
_MAX_CAUSE_CHARS = 600
_MAX_LOG_RECORDS = 1000

# A part of the archive's JSON.
Json = dict[str, Any]


def read(path: Path) -> torch.export.ExportedProgram:
    """Load the archive's program. It returns plain dicts and tuples in place of any library's classes."""
    if not zipfile.is_zipfile(path):
        raise UsageError(f"{path.name} is truncated, or is not a .pt2 archive. Copy it again.")
    # A converted model's ops exist only once these are imported.
    import_module("torchao.quantization.pt2e.quantize_pt2e")
    import_module("torchvision")
    document: Json = {}
    try:
        with zipfile.ZipFile(path) as archive:
            member = _graph_file(path, archive)
            document = json.loads(archive.read(member))
            _refuse_missing_ops(path, document)
            _import_input_classes(path, archive, document)
            if _make_outputs_plain(document["graph_module"]):
                with tempfile.TemporaryFile() as copy:
                    _copy_with(archive, copy, member, json.dumps(document))
                    return _load(copy)
        with path.open("rb") as file:
            return _load(file)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"torch {torch.__version__} cannot load {path.name}: {_first_cause(error)}. {_advice(document)}"
        ) from None


def input_dtypes(path: Path) -> set[str]:
    """Name the dtypes of the archive's example inputs, without loading its graph or its weights."""
    with zipfile.ZipFile(path) as archive:
        (member,) = [name for name in archive.namelist() if "/sample_inputs/" in name]
        inputs = _unpickle(archive, member)
    return {dtype_name(tensor.dtype) for tensor in tensors_of(inputs)}


def _unpickle(archive: zipfile.ZipFile, member: str) -> Any:
    # Loading the archive for its pair unpickles this member too, so `weights_only` would protect nothing.
    return torch.load(io.BytesIO(archive.read(member)), weights_only=False)


def _graph_file(path: Path, archive: zipfile.ZipFile) -> str:
    """Name the member that holds the graph, or refuse an archive of another kind."""
    names = archive.namelist()
    for name in names:
        if name.endswith(_GRAPH_FILES):
            return name
    if programs := [Path(name).stem for name in names if Path(name).match("models/*.json")]:
        raise UsageError(
            f"{path.name} is a package of the programs {', '.join(programs)}. "
            "Save the one to check in a file of its own, with torch.export.save."
        )
    if any(name.endswith("/data.pkl") for name in names):
        origin = "was written by torch.save (a state dict or a module) or by TorchScript"
    elif any("/aotinductor/" in name for name in names):
        origin = "was compiled by AOTInductor"
    else:
        origin = "is a zip file of another kind"
    raise UsageError(f"{path.name} {origin}, and holds no exported graph. {_HOW_TO_SAVE}")


def _refuse_missing_ops(path: Path, document: Json) -> None:
    """Refuse a graph that calls an op which is not registered here, and name every such op."""
    missing = sorted(op for op in set(_op_names(document)) if not _is_registered(op))
    if not missing:
        return
    if all(name.startswith("aten.") for name in missing):
        fix = _advice(document)
    else:
        fix = (
            "An archive holds no code for a custom op. Check the model as a case: a .py file that imports "
            "the op's library, and builds the model."
        )
    raise UsageError(f"{path.name} calls {', '.join(missing)}, which torch {torch.__version__} lacks. {fix}")


def _op_names(part: Any) -> Iterator[str]:
    """Yield the op of each node in a part of the JSON, in subgraphs too."""
    if isinstance(part, dict):
        target = part.get("target")
        if isinstance(target, str) and target.startswith("torch.ops."):
            yield target.removeprefix("torch.ops.")
        for child in part.values():
            yield from _op_names(child)
    elif isinstance(part, list):
        for child in part:
            yield from _op_names(child)


def _is_registered(op: str) -> bool:
    try:
        operator.attrgetter(op)(torch.ops)
    except AttributeError:
        # torch registers some of its higher-order ops only when it loads a graph.
        return op.startswith("higher_order.")
    return True


def _import_input_classes(path: Path, archive: zipfile.ZipFile, document: Json) -> None:
    """Unpickle the example inputs first, as their classes must be registered before the graph is read."""
    signature = document["graph_module"]["module_call_graph"][0]["signature"]
    _protocol, tree = json.loads(signature["in_spec"])
    classes = sorted(set(_classes_in(tree)))
    if not classes:
        return
    for name in archive.namelist():
        if name.endswith("/sample_inputs/model.pt"):
            try:
                _unpickle(archive, name)
            except (ImportError, AttributeError) as error:
                raise UsageError(
                    f"{path.name} takes an input of the class {classes[0]}, which cannot be imported here "
                    f"({error}). Install its library, or export a module that takes the tensors themselves."
                ) from None


def _classes_in(tree: Json) -> Iterator[str]:
    """Name each container in a saved pytree that torch cannot read without an import."""
    if tree["type"] not in _PLAIN_TYPES:
        yield tree["context"] if tree["type"] == "collections.namedtuple" else tree["type"]
    for child in tree["children_spec"]:
        yield from _classes_in(child)


def _make_outputs_plain(graph_module: Json) -> bool:
    """Take the classes out of every signature but the model's own inputs. Say whether there were any."""
    named_tuples = graph_module.get("treespec_namedtuple_fields", {})
    changed = False
    for module in graph_module["module_call_graph"]:
        signature = module["signature"]
        if not signature:
            continue
        is_whole_model = not module["fqn"]
        sides = ["out_spec"] if is_whole_model else ["in_spec", "out_spec"]
        for side in sides:
            protocol, tree = json.loads(signature[side])
            if any(_classes_in(tree)):
                signature[side] = json.dumps([protocol, _plain(tree, named_tuples)])
                changed = True
    return changed


def _plain(tree: Json, named_tuples: Mapping[str, Json]) -> Json:
    """Return the tree with a dict for each class whose fields have names, and a tuple for any other."""
    children = [_plain(child, named_tuples) for child in tree["children_spec"]]
    if tree["type"] in _PLAIN_TYPES:
        return tree | {"children_spec": children}
    names = _field_names(tree, named_tuples)
    are_all_text = all(isinstance(name, str) for name in names)
    if are_all_text and len(names) == len(set(names)) == len(children):
        return {"type": "builtins.dict", "context": json.dumps(names), "children_spec": children}
    return {"type": "builtins.tuple", "context": "null", "children_spec": children}


def _field_names(tree: Json, named_tuples: Mapping[str, Json]) -> list[Any]:
    """Return what may be the names of a class's fields. A library is free to store anything there."""
    if tree["type"] == "collections.namedtuple":
        return named_tuples.get(tree["context"], {}).get("field_names", [])
    try:
        context = json.loads(tree["context"])
    except (TypeError, ValueError):
        context = tree["context"]
    if not isinstance(context, list):
        return []
    # A dataclass lists the fields that have values, and then those that are None.
    return context[0] if context and isinstance(context[0], list) else context


def _copy_with(archive: zipfile.ZipFile, file: IO[bytes], member: str, text: str) -> None:
    """Copy the archive, with this text in place of one member's."""
    with zipfile.ZipFile(file, "w") as copy:
        for name in archive.namelist():
            if name == member:
                copy.writestr(name, text)
                continue
            with archive.open(name) as source, copy.open(name, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target)
    file.seek(0)


def _load(file: IO[bytes]) -> torch.export.ExportedProgram:
    """Load the program. If that fails, raise the error that torch only logs, and not its "see the log"."""
    logger = logging.getLogger("torch.export")
    handler = BufferingHandler(_MAX_LOG_RECORDS)
    logger.addHandler(handler)
    try:
        return torch.export.load(file)
    except RuntimeError:
        for record in handler.buffer:
            logged_error = record.exc_info[1] if record.exc_info else None
            if logged_error:
                raise logged_error from logged_error.__cause__
        raise
    finally:
        logger.removeHandler(handler)


def _first_cause(error: BaseException) -> str:
    """Describe the innermost error of a chain, on one short line."""
    while error.__cause__:
        error = error.__cause__
    one_line = " ".join(str(error).split())
    return f"{type(error).__name__}: {one_line}"[:_MAX_CAUSE_CHARS].rstrip(".")


def _advice(document: Json) -> str:
    """Say what to do about an archive that does not load. Another version of torch is the likely cause."""
    saved_by = document.get("torch_version")
    if saved_by and saved_by.partition("+")[0] != torch.__version__.partition("+")[0]:
        return f"It was saved by torch {saved_by}: export it with the version that is installed here."
    return "If the file is whole, check the model as a case: a .py file that builds it."
