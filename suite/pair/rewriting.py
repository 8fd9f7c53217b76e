"""Applies a recipe's rewrites to a model, and checks that they keep its answer. Runs in the child.

The subject stays the user's own model, so the reference and the judge's allowances are that model's. Only
what a flow is given to lower is rewritten.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from suite.core import torch_internals
from suite.flows import onnx_on_cpu
from suite.flows.base import Tensors
from suite.records.recipe import AppliedRewrite, Recipe, RecipeError, RewriteEntry
from suite.rewrites import ONNX_APPLIER, REWRITES, TORCH_APPLIER, check_names
from suite.sources.subject import Subject

# Says how a float model's outputs depart from the reference, or returns nothing if they are right.
FloatCheck = Callable[[Sequence[Tensors]], str]


@dataclass(frozen=True, kw_only=True)
class RewrittenModel:
    """A model after its rewrites, in the subject's format. Each node is marked with the user's node."""

    program: torch.export.ExportedProgram | None = None
    onnx_model: Path | None = None
    # For each rewrite in order: its name, and the user's nodes that it changed.
    changes: Sequence[tuple[str, Sequence[str]]]

    def describe(self) -> str:
        """Say what was rewritten, and how that could change the answer on other inputs."""
        places = ", ".join(f"{name} at {_first_of(nodes)}" for name, nodes in self.changes)
        rows = (REWRITES[name] for name in dict(self.changes))
        caveats = [f"On other inputs {row.name} may differ: {row.caveat}" for row in rows if row.caveat]
        summary = f"the recipe rewrote the model ({places}). It is judged against the model as you gave it"
        return ". ".join([summary, *caveats])


def rewritten(
    subject: Subject, rewrites: Sequence[AppliedRewrite], check: FloatCheck
) -> RewrittenModel | None:
    """Return the exported subject with these rewrites applied, or None if they leave its graph as it is.

    Raises RecipeError for a rewrite that fits none of its nodes, or that changes the model's answer. An
    optional one is left out instead.
    """
    on_float_model = [rewrite for rewrite in rewrites if not REWRITES[rewrite.name].needs_quantizer]
    if not on_float_model:
        return None
    copy = _working_copy(subject)
    changes = []
    for rewrite in on_float_model:
        try:
            changed = copy.apply(rewrite)
        except RecipeError:
            if not rewrite.optional:
                raise
            return rewritten(subject, [other for other in on_float_model if other is not rewrite], check)
        if changed:
            changes.append((rewrite.name, changed))
        elif not rewrite.optional:
            raise unfit_error(rewrite, subject)
    if not changes:
        return None
    if departure := copy.departure(check):
        # Checking once for all of them is quicker, so the wrong one is looked for only now.
        name, departure = _first_wrong(subject, on_float_model, check) or (changes[-1][0], departure)
        if all(rewrite.optional for rewrite in on_float_model if rewrite.name == name):
            return rewritten(subject, [rewrite for rewrite in on_float_model if rewrite.name != name], check)
        raise RecipeError(
            f"the recipe's rewrite {name} changes this model's answer in float, so it was not used: "
            f"{departure}. Give that entry fewer nodes, or remove it."
        )
    return copy.finished(changes)


def used_by(model: RewrittenModel | None, rewrites: Sequence[AppliedRewrite]) -> list[AppliedRewrite]:
    """Return the rewrites without the optional ones that were left out."""
    applied = {name for name, _ in model.changes} if model else set()
    return [
        rewrite for rewrite in rewrites if rewrite.name in applied or REWRITES[rewrite.name].needs_quantizer
    ]


def fitting(subject: Subject, rewrites: Iterable[AppliedRewrite]) -> dict[str, list[str]]:
    """Return the nodes of an exported subject that each rewrite alone would change, where there are any."""
    copy = _working_copy(subject)
    nodes_by_rewrite = {}
    for rewrite in rewrites:
        if REWRITES[rewrite.name].needs_quantizer:
            continue
        try:
            changed = copy.apply(rewrite)
        except RecipeError:
            # The rewrite may have stopped half-way through a change.
            copy = _working_copy(subject)
            continue
        if changed:
            nodes_by_rewrite[rewrite.name] = changed
            copy = _working_copy(subject)
    return nodes_by_rewrite


def where_they_fit(recipes: Mapping[str, Recipe], subjects: Mapping[str, Subject]) -> dict[str, Recipe]:
    """Leave out of each graph's recipe the rewrites that fit nothing there. Refuse one that fits no graph."""
    narrowed = {}
    for graph, recipe in recipes.items():
        check_names(recipe)
        subject = subjects[graph]
        entries = zip(recipe.rewrites, recipe.applied_to(subject.nodes).rewrites, strict=True)
        kept = [
            entry
            for entry, rewrite in entries
            if REWRITES[entry.name].needs_quantizer or fitting(subject, [rewrite])
        ]
        narrowed[graph] = replace(recipe, rewrites=_with_repeats_optional(kept))
    used = {entry.name for recipe in narrowed.values() for entry in recipe.rewrites}
    for graph, recipe in recipes.items():
        for rewrite in recipe.applied_to(subjects[graph].nodes).rewrites:
            if rewrite.name not in used and not rewrite.optional:
                raise unfit_error(rewrite, subjects[graph])
    return narrowed


def _with_repeats_optional(entries: Sequence[RewriteEntry]) -> list[RewriteEntry]:
    """Let a repeated rewrite fit nothing, since an entry for this graph alone may have done its work."""
    names = [entry.name for entry in entries]
    return [
        replace(entry, optional=True) if entry.name in names[:position] else entry
        for position, entry in enumerate(entries)
    ]


def _first_of(nodes: Sequence[str]) -> str:
    first, *others = nodes
    return f"{first} and {len(others)} more" if others else first


def unfit_error(rewrite: AppliedRewrite, subject: Subject) -> RecipeError:
    """Return the error for a rewrite that changes nothing in this model."""
    row, is_onnx = REWRITES[rewrite.name], subject.onnx_model is not None
    if not row.function(is_onnx=is_onnx):
        kind = "an ONNX file" if is_onnx else "a PyTorch model"
        return RecipeError(f"the recipe's rewrite {row.name} does not apply to {kind}. Remove that entry.")
    where = "no node of this model" if rewrite.nodes is None else "none of the nodes that its entry names"
    return RecipeError(
        f"the recipe's rewrite {row.name} ({row.advice}) fits {where}. Remove that entry, or see "
        "docs/reference/rewrites.md for what it fits."
    )


def _first_wrong(
    subject: Subject, rewrites: Sequence[AppliedRewrite], check: FloatCheck
) -> tuple[str, str] | None:
    """Apply the rewrites anew, one at a time. Return the first that makes the answer wrong, and how it is."""
    copy = _working_copy(subject)
    for rewrite in rewrites:
        if copy.apply(rewrite) and (departure := copy.departure(check)):
            return rewrite.name, departure
    return None


def _working_copy(subject: Subject) -> "_WorkingCopy":
    return _OnnxCopy(subject) if subject.onnx_model else _TorchCopy(subject)


class _WorkingCopy(ABC):
    """A copy of the subject's graph, which the rewrites change in place."""

    model: Any
    # The function that applies one rewrite to a model of this format, as "module:function".
    applier: str

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    def apply(self, rewrite: AppliedRewrite) -> list[str]:
        """Apply one rewrite, and return the user's nodes that it changed."""
        function = REWRITES[rewrite.name].function(is_onnx=self.subject.onnx_model is not None)
        if not function:
            return []
        names = None if rewrite.nodes is None else set(rewrite.nodes)
        apply, change = (resolve_name(f"suite.rewrites.{name}") for name in (self.applier, function))
        try:
            return list(dict.fromkeys(apply(self.model, change, names, self.subject.calibration)))
        except Exception as error:
            raise RecipeError(
                f"the recipe's rewrite {rewrite.name} cannot be applied to this model "
                f"({type(error).__name__}: {error}). Give that entry fewer nodes, or remove it."
            ) from error

    def departure(self, check: FloatCheck) -> str:
        """Run the copy in float, and say what is wrong with its answer, if anything is."""
        try:
            outputs = self._run()
        except Exception as error:
            return f"it raises {type(error).__name__}: {error}"
        return check(outputs)

    @abstractmethod
    def _run(self) -> Sequence[Tensors]:
        """Return the outputs of each of the subject's calls."""

    @abstractmethod
    def finished(self, changes: Sequence[tuple[str, Sequence[str]]]) -> RewrittenModel:
        """Return the copy in the form that a flow lowers. Call `departure` first."""


class _TorchCopy(_WorkingCopy):
    applier = TORCH_APPLIER

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        assert subject.program
        self.model = subject.program.module(check_guards=False)

    def _run(self) -> Sequence[Tensors]:
        return self.subject.run_module(self.model, self.subject.calls)

    def finished(self, changes: Sequence[tuple[str, Sequence[str]]]) -> RewrittenModel:
        assert self.subject.program
        inputs, shapes = torch_internals.inputs_of(self.subject.program)
        program = torch.export.export(self.model, inputs, dynamic_shapes=shapes, strict=False)
        return RewrittenModel(program=program, changes=changes)


class _OnnxCopy(_WorkingCopy):
    """The ONNX modules are imported only here, so that a PyTorch model's child does not pay for them."""

    applier = ONNX_APPLIER

    def __init__(self, subject: Subject) -> None:
        from suite.sources.onnx_files import read_saved

        super().__init__(subject)
        assert subject.onnx_model
        self.model = read_saved(subject.onnx_model)
        self._file: Path | None = None

    def _run(self) -> Sequence[Tensors]:
        from suite.sources.onnx_files import save

        self._file = save(self.model)
        run = onnx_on_cpu(self._file)
        return [run(inputs) for inputs in self.subject.calls]

    def finished(self, changes: Sequence[tuple[str, Sequence[str]]]) -> RewrittenModel:
        return RewrittenModel(onnx_model=self._file, changes=changes)
