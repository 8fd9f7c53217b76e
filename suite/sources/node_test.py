"""Loads one of ONNX's node tests, which is held to the test's own outputs. Runs in the child."""

from collections.abc import Iterator
from functools import cached_property

import onnx_ir as ir

from suite import node_tests
from suite.flows.base import Skip, Tensors
from suite.judge.rounding import Rounding
from suite.records.error_model import ErrorModel
from suite.records.result import NODE_TEST
from suite.sources.base import CaseRef
from suite.sources.onnx_files import save
from suite.sources.onnx_subject import OnnxSubject


class NodeTestSubject(OnnxSubject):
    """An ONNX model whose reference comes with it, and is not the CPU provider's answer."""

    def __init__(self, test: node_tests.NodeTest) -> None:
        super().__init__(ir.from_proto(test.model), [test.inputs])
        self._test = test

    def reference(self, *, keeps_state: bool) -> list[Tensors]:
        self.onnx_model = save(self.model)
        return [self._test.expected]

    def overflow(self) -> None:
        """Report no overflow, since the ONNX standard gives this model's right answer even for one."""

    @cached_property
    def _cpu_is_right(self) -> bool:
        return self._test.accepts(lambda inputs: self.run([inputs])[0])

    def run_rounded(self, *, half: bool, errors: ErrorModel, trial: int) -> list[Tensors]:
        """Round only the expected outputs where the CPU provider is wrong, lest its error widen the bound."""
        if self._cpu_is_right:
            return super().run_rounded(half=half, errors=errors, trial=trial)
        rounding = Rounding(half=half, errors=errors, trial=trial)
        return [[rounding.round(output) for output in self._test.expected]]


def cases(target: str, location: str) -> Iterator[CaseRef]:
    """Yield a case for each node test that is not left out."""
    tests, _left_out = node_tests.survey()
    for name, test in tests.items():
        yield CaseRef(name=name, dtype=test.dtype, target=target, location=location, tags=[NODE_TEST])


def load(name: str) -> NodeTestSubject:
    """Load a node test by name, and skip the pair if this toolchain leaves that test out."""
    try:
        return NodeTestSubject(node_tests.node_test(name))
    except node_tests.LeftOut as reason:
        raise Skip(f"{name} is left out here: {reason}") from None
