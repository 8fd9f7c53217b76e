"""Loads a .pt2 archive without the classes that it returns, or says why it cannot. Runs in the child."""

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

SAVE = "Save it with torch.export.save(torch.export.export(model, inputs), path)."
# Since torch 2.8, and before it.
_GRAPH_FILES = ("/models/model.json", "serialized_exported_program.json")
# torch reads these containers without any import. None is a leaf.
_PLAIN = (None, "builtins.tuple", "builtins.list", "builtins.dict", "collections.OrderedDict")
_CAUSE_CHARS = 600
_LOG_RECORDS = 1000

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


def _graph_file(path: Path, archive: zipfile.ZipFile) -> str:
    """Name the member that holds the graph, or refuse an archive of another kind."""
    names = archive.namelist()
    if member := next((name for name in names if name.endswith(_GRAPH_FILES)), None):
        return member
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
    raise UsageError(f"{path.name} {origin}, and holds no exported graph. {SAVE}")


def _refuse_missing_ops(path: Path, document: Json) -> None:
    missing = sorted(target for target in set(_op_names(document)) if not _is_registered(target))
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
    """Yield the op of each node, in subgraphs too."""
    if isinstance(part, dict):
        if isinstance(target := part.get("target"), str) and target.startswith("torch.ops."):
            yield target.removeprefix("torch.ops.")
        part = list(part.values())
    if isinstance(part, list):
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
    classes = sorted(set(_classes_in(json.loads(signature["in_spec"])[1])))
    if not classes:
        return
    for name in archive.namelist():
        if name.endswith("/sample_inputs/model.pt"):
            try:
                torch.load(io.BytesIO(archive.read(name)), weights_only=False)
            except (ImportError, AttributeError) as error:
                raise UsageError(
                    f"{path.name} takes an input of the class {classes[0]}, which cannot be imported here "
                    f"({error}). Install its library, or export a module that takes the tensors themselves."
                ) from None


def _classes_in(tree: Json) -> Iterator[str]:
    if tree["type"] not in _PLAIN:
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
        for side in ("in_spec", "out_spec") if module["fqn"] else ("out_spec",):
            protocol, tree = json.loads(signature[side])
            if any(_classes_in(tree)):
                signature[side] = json.dumps([protocol, _plain(tree, named_tuples)])
                changed = True
    return changed


def _plain(tree: Json, named_tuples: Mapping[str, Json]) -> Json:
    """Return the tree with a dict for each class whose fields have names, and a tuple for any other."""
    children = [_plain(child, named_tuples) for child in tree["children_spec"]]
    if tree["type"] in _PLAIN:
        return tree | {"children_spec": children}
    names = _field_names(tree, named_tuples)
    if all(isinstance(name, str) for name in names) and len(names) == len({*names}) == len(children):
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
    """Raise the error that torch only logs, in place of the one that tells the reader to see the log."""
    logger, handler = logging.getLogger("torch.export"), BufferingHandler(_LOG_RECORDS)
    logger.addHandler(handler)
    try:
        return torch.export.load(file)
    except RuntimeError as error:
        logged = [record.exc_info[1] for record in handler.buffer if record.exc_info]
        raise next(filter(None, logged), error)  # noqa: B904 (`from` would replace its own cause)
    finally:
        logger.removeHandler(handler)


def _first_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:_CAUSE_CHARS].rstrip(".")


def _advice(document: Json) -> str:
    saved_by = document.get("torch_version")
    if saved_by and saved_by.partition("+")[0] != torch.__version__.partition("+")[0]:
        return f"It was saved by torch {saved_by}: export it with the version that is installed here."
    return "If the file is whole, check the model as a case: a .py file that builds it."
