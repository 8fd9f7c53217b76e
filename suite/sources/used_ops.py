"""Runs in the child: the ops that each case uses, found far sooner than by exporting it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from suite.core.torch_internals import TorchDispatchMode, aliasing, is_opaque
from suite.flows.graphs import op_name
from suite.records.runs import Settings
from suite.sources import CaseRef
from suite.sources.jobs import load_subject
from suite.sources.subject import TorchSubject, copies


class _Recorder(TorchDispatchMode):
    """Notes each op, and those that it decomposes into: a backend's builder sees one or the others."""

    def __init__(self, decompositions: Any) -> None:
        super().__init__()
        self.ops: set[str] = set()
        self._table = decompositions
        self._opened: set[Any] = set()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ops.add(op_name(op))
        if not is_opaque(op):
            with self:
                return op.decompose(*args, **(kwargs or {}))
        if op not in self._opened and op in self._table and not aliasing(op)[1]:
            self._opened.add(op)
            # Some decompositions take only some arguments.
            with self, suppress(Exception):
                self._table[op](*args, **(kwargs or {}))
        return op(*args, **(kwargs or {}))


def list_ops(request: tuple[Sequence[CaseRef], Settings], send: Callable[..., None]) -> None:
    """Sends each case's ops under its position; None where they cannot be known."""
    cases, settings = request
    table = torch.export.default_decompositions()
    for number, case in enumerate(cases):
        try:
            ops = _ops_of(case, settings, table)
        except Exception:
            ops = None
        send(**{str(number): ops})


def _ops_of(case: CaseRef, settings: Settings, table: Any) -> list[str] | None:
    subject = load_subject(case, settings)
    if not isinstance(subject, TorchSubject):
        subject.export()
        return sorted(subject.ops) or None
    inputs = copies(subject.calls[0])
    recorder = _Recorder(table)
    # Only in inference mode does an op reach the recorder before autograd decomposes it.
    with torch.inference_mode(), recorder:
        subject.flat.call(inputs)
    return sorted(recorder.ops)
