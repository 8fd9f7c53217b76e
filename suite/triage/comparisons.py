"""Chooses the other flows in which a failing model runs, to show whose fault the failure is."""

from enum import StrEnum

from suite.flows import siblings
from suite.flows.base import Flow, framework_of, precision_of
from suite.records.precision import Precision

_WIDE_QUANTIZED = Precision.named("16a8w")


class FlowRole(StrEnum):
    """What another flow is to the flow that failed."""

    # The same framework, without QNN.
    CONTROL = "control"
    # The same backend in float, for a quantized flow; and quantized to 16 bits, for a float flow.
    FLOAT = "float"
    QUANTIZED = "precision"
    # The same accelerator, through the other framework.
    OTHER_FRAMEWORK = "other"


# A flow has at most one of these two roles beside it.
OTHER_PRECISIONS = (FlowRole.FLOAT, FlowRole.QUANTIZED)


def comparisons(flow: Flow, *, onnx: bool) -> dict[FlowRole, str]:
    """Name the flows to compare `flow` with, by role. The other framework cannot take an `onnx` model."""
    control = framework_of(flow).control
    if not control:
        return {}
    roles = {FlowRole.CONTROL: control}
    if not flow.control:
        roles |= _in_other_precisions(flow)
        if not onnx:
            roles |= _in_the_other_framework(flow)
    return {role: name for role, name in roles.items() if name != flow.name}


def _in_other_precisions(flow: Flow) -> dict[FlowRole, str]:
    """Name the backend's float flow, which is its first. If `flow` is that one, name a quantized one."""
    same_backend = [sibling for sibling in siblings(flow) if sibling.backend == flow.backend]
    if flow is not same_backend[0]:
        return {FlowRole.FLOAT: same_backend[0].name}
    wide = [sibling for sibling in same_backend if precision_of(sibling) == _WIDE_QUANTIZED]
    return {FlowRole.QUANTIZED: wide[0].name} if wide else {}


def _in_the_other_framework(flow: Flow) -> dict[FlowRole, str]:
    """Name the other framework's flow of the same precision, or else its last flow."""
    candidates = [sibling for sibling in siblings(flow) if sibling.backend != flow.backend]
    if not candidates:
        return {}
    same_precision = (sibling for sibling in candidates if sibling.precision == flow.precision)
    return {FlowRole.OTHER_FRAMEWORK: next(same_precision, candidates[-1]).name}
