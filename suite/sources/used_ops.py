"""Finds the ops that each case uses, far sooner than exporting it would. Runs in the child."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from suite.core.torch_internals import TorchDispatchMode, aliasing, is_opaque
from suite.flows.graphs import op_name
from suite.records.runs import Settings
from suite.sources.base import CaseRef
from suite.sources.jobs import load_subject
from suite.sources.tensors import copies
from suite.sources.torch_subject import TorchSubject


class _OpNameCollector(TorchDispatchMode):
    """Notes each op, and those that it decomposes into: a backend's builder sees one or the others."""

    def __init__(self, decompositions: Any) -> None:
        super().__init__()
        self.op_names: set[str] = set()
        self._decompositions = decompositions
        self._decomposed_ops: set[Any] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.op_names.add(op_name(op))
        # torch leaves this mode while it calls this method, so `with self` is what shows the inner ops.
        if not is_opaque(op):
            with self:
                return op.decompose(*args, **kwargs)
        if self._is_worth_decomposing(op):
            self._decomposed_ops.add(op)
            # Some decompositions take only some arguments.
            with self, suppress(Exception):
                self._decompositions[op](*args, **kwargs)
        return op(*args, **kwargs)

    def _is_worth_decomposing(self, op: Any) -> bool:
        """Say whether the op has a decomposition that was not run yet, and that can run beside the op."""
        if op in self._decomposed_ops or op not in self._decompositions:
            return False
        _, writes_to_an_input = aliasing(op)
        return not writes_to_an_input


def list_ops(request: tuple[Sequence[CaseRef], Settings], send: Callable[..., None]) -> None:
    """Send each case's ops under the case's position, or None where they cannot be known."""
    cases, settings = request
    decompositions = torch.export.default_decompositions()
    for position, case in enumerate(cases):
        try:
            ops = _ops_of(case, settings, decompositions)
        except Exception:
            ops = None
        send(**{str(position): ops})


def _ops_of(case: CaseRef, settings: Settings, decompositions: Any) -> list[str] | None:
    subject = load_subject(case, settings)
    if not isinstance(subject, TorchSubject):
        subject.export()
        return sorted(subject.ops) or None
    inputs = copies(subject.calls[0])
    collector = _OpNameCollector(decompositions)
    # Only in inference mode does an op reach the collector before autograd decomposes it.
    with torch.inference_mode(), collector:
        subject.flat.call(inputs)
    return sorted(collector.op_names)
