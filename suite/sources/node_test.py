"""One of ONNX's node tests as a subject, held to the test's own outputs. Runs in the child."""

from collections.abc import Iterator
from functools import cached_property

import onnx_ir as ir

from suite import node_tests
from suite.flows.base import ErrorModel, Skip, Tensors
from suite.judge.rounding import Rounding
from suite.records.result import NODE_TEST
from suite.sources import CaseRef
from suite.sources.onnx_subject import OnnxSubject, save


class NodeTestSubject(OnnxSubject):
    def __init__(self, test: node_tests.NodeTest) -> None:
        super().__init__(ir.from_proto(test.model), [test.inputs])
        self._test = test

    def reference(self, keeps_state: bool) -> list[Tensors]:
        self.onnx_model = save(self.model)
        return [self._test.expected]

    def overflow(self) -> None:
        """Report no overflow, since the ONNX standard gives this model's right answer even for one."""

    @cached_property
    def _cpu_is_right(self) -> bool:
        return self._test.accepts(lambda inputs: self.run([inputs])[0])

    def run_rounded(self, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        """A CPU provider that is wrong must not widen the bound."""
        if self._cpu_is_right:
            return super().run_rounded(half, errors, trial)
        return [list(map(Rounding(half, errors, trial).round, self._test.expected))]


def cases(target: str, location: str) -> Iterator[CaseRef]:
    for name, test in node_tests.survey()[0].items():
        yield CaseRef(name=name, dtype=test.dtype, target=target, location=location, tags=[NODE_TEST])


def load(name: str) -> NodeTestSubject:
    try:
        return NodeTestSubject(node_tests.node_test(name))
    except node_tests.LeftOut as reason:
        raise Skip(f"{name} is left out here: {reason}") from None
