"""The parts of an ExecuTorch lowering that triage can leave out, to see whether a fault goes with them."""

import inspect
from typing import Any

from suite.flows import graphs
from suite.records.inspection import Inspection, OptionalPart, PartKind, Root

_RECIPE_FILE = "lowercheck/suite/flows/executorch/mixing.py"


class OptionalParts:
    """Lists each optional part that a lowering uses in its inspection, and knows which one to leave out."""

    def __init__(self, inspection: Inspection, left_out: str) -> None:
        self._inspection = inspection
        self._left_out = left_out

    def is_left_out(self, definition: Any) -> bool:
        return _name_of(definition) == self._left_out

    def add_pass(self, definition: Any, *, kept_answer: bool) -> None:
        """List a pass that changed the graph. ExecuTorch's core passes and a recipe's are not optional."""
        if "/exir/" not in _file_of(definition) and _file_of(definition) != _RECIPE_FILE:
            self._add(PartKind.PASS, definition, kept_answer=kept_answer)

    def keeps_annotator(self, annotate: Any) -> bool:
        """List the annotator of one op, and tell whether the quantizer is to use it."""
        # The default annotator knows nothing of any op, so it cannot be wrong about one.
        if "/annotators/" in _file_of(annotate):
            self._add(PartKind.ANNOTATOR, annotate)
        return not self.is_left_out(annotate)

    def keeps_observer(self, observer: type) -> bool:
        """List an observer of ExecuTorch's own, and tell whether the quantizer is to use it."""
        if _file_of(observer).startswith("executorch/"):
            self._add(PartKind.OBSERVER, observer)
        return not self.is_left_out(observer)

    def _add(self, kind: PartKind, definition: Any, *, kept_answer: bool = False) -> None:
        """List a part once. A pass that runs twice has kept the answer only if it did so both times."""
        part = OptionalPart(_name_of(definition), kind, root_of(definition, kind), kept_answer=kept_answer)
        parts = self._inspection.optional_parts
        if part.name not in parts or not kept_answer:
            parts[part.name] = part


def root_of(definition: Any, kind: PartKind = PartKind.PASS) -> Root:
    """Name a part by its class or function, with its file and the project that owns it."""
    file = _file_of(definition)
    package = file.partition("/")[0]
    owner = "pytorch" if package == "torch" else package
    # torch's passes do many things, so their failures are not all one fault.
    return Root(f"the {kind} `{_name_of(definition)}` in `{file}`", owner, whole=owner != "pytorch")


def _name_of(definition: Any) -> str:
    """Return a part's name. An annotator is the method `annotate` of a class that is named for its op."""
    return definition.__qualname__ if definition.__name__ == "annotate" else definition.__name__


def _file_of(definition: Any) -> str:
    # A recipe's passes are defined by a snippet, which runs in no module.
    if definition.__module__ == "builtins":
        return _RECIPE_FILE
    return graphs.package_path(inspect.getfile(inspect.unwrap(definition)))
