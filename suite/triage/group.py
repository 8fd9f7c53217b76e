"""Joins the failures that are one fault into groups. No rule names a case or an op.

Failures with one identity are one group. Two identities are joined too, where their reduced models show
one fault behind both.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import combinations

from suite.probes.symptom import same_wrong_answer
from suite.records.result import Status
from suite.triage.culprit import CulpritOps
from suite.triage.identity import fault_of
from suite.triage.member import Member

# Two failures that belong in one group.
Link = tuple[Member, Member]


def group(members: Sequence[Member]) -> list[list[Member]]:
    """Part the failures into groups of one fault each. Groups and their members keep the given order."""
    parent = {member: member for member in members}

    def representative(member: Member) -> Member:
        while parent[member] is not member:
            member = parent[member]
        return member

    links = [*_with_one_identity(members), *_with_one_reduced_model(members), *_with_one_onnx_op(members)]
    for first, second in links:
        parent[representative(second)] = representative(first)
    return _parted_by(representative, members)


def _with_one_identity(members: Sequence[Member]) -> Iterator[Link]:
    """Link the failures that have the same `Fault`, apart from its trigger."""
    for first, *rest in _parted_by(lambda member: fault_of(member).without_trigger(), members):
        yield from ((first, member) for member in rest)


def _with_one_reduced_model(members: Sequence[Member]) -> Iterator[Link]:
    """Link the failures whose culprits have the same ops, and whose runs show one fault."""
    located = [member for member in members if member.culprit_ops]
    for same_ops in _parted_by(lambda member: (member.symptom.status, _bare_ops(member)), located):
        yield from (link for link in combinations(same_ops, 2) if _show_one_fault(*link))


def _with_one_onnx_op(members: Sequence[Member]) -> Iterator[Link]:
    """Link the failures of unlike ops whose exported models come down to the same ONNX ops."""
    exported = [member for member in members if member.onnx_culprit]
    for same_onnx_ops in _parted_by(lambda member: (member.onnx_culprit, member.fails_in_float), exported):
        for first, second in combinations(same_onnx_ops, 2):
            if _bare_ops(first) != _bare_ops(second):
                yield first, second


def _show_one_fault(first: Member, second: Member) -> bool:
    """Tell whether two failures with the same status and ops are one fault, though identities may differ."""
    if _is_one_wrong_case(first, second):
        return first.marginal == second.marginal
    has_same_tensors = first.reduced and second.reduced and first.reduced.tensors == second.reduced.tensors
    if first.culprit_ops != second.culprit_ops or not has_same_tensors:
        return False
    if first.symptom.status is Status.CRASH:
        # The two frameworks call QNN through different functions, so one crash has two stacks.
        return (
            first.symptom.signal == second.symptom.signal and first.symptom.library == second.symptom.library
        )
    return first.marginal == second.marginal and _give_one_wrong_answer(first, second)


def _is_one_wrong_case(first: Member, second: Member) -> bool:
    """Tell whether both are one case that is wrong in one way, at two dtypes or precisions."""
    first_result, second_result = first.failure.result, second.failure.result
    return (
        bool(first.symptom.problem)
        and first.symptom == second.symptom
        and first_result.case == second_result.case
        and first_result.framework == second_result.framework
    )


def _give_one_wrong_answer(first: Member, second: Member) -> bool:
    """Tell whether both are one case, whose reduced model is off by the same amounts in both flows."""
    first_result, second_result = first.reduced_run.result, second.reduced_run.result
    # Precisions may differ within a framework: its pass may run ahead of its quantizer, and so spoil both.
    are_comparable = (
        first_result.precision == second_result.precision or first_result.framework == second_result.framework
    )
    is_one_case = first.failure.result.case == second.failure.result.case
    return is_one_case and are_comparable and same_wrong_answer(first_result, second_result)


def _bare_ops(member: Member) -> CulpritOps | None:
    return member.culprit_ops.without_details() if member.culprit_ops else None


def _parted_by(key: Callable[[Member], Hashable], members: Iterable[Member]) -> list[list[Member]]:
    """Part the failures into lists that each have one key."""
    parts = defaultdict(list)
    for member in members:
        parts[key(member)].append(member)
    return list(parts.values())
