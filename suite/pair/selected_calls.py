"""Narrows a pair to some of its calls, as `tune` does to hold the others back. Runs in the child."""

from collections.abc import Sequence

from suite.flows.base import Tensors


def selected(
    calls: Sequence[Tensors],
    calibration: Sequence[Tensors],
    judged: Sequence[int] | None,
    calibrated: Sequence[int] | None,
) -> tuple[Sequence[Tensors], Sequence[Tensors]]:
    """Return the calls to judge and those to calibrate on.

    `judged` and `calibrated` are both positions in `calls`. Where one is None, that list stays as it is.
    """
    judged_calls = [calls[position] for position in judged] if judged else calls
    if not calibrated:
        return judged_calls, calibration
    if calibrated == judged:
        # A flow saves a step where both are the very same list.
        return judged_calls, judged_calls
    return judged_calls, [calls[position] for position in calibrated]
