"""The runner for outputs that the user brought back from a device. Runs in the child."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from suite.flows.base import Tensors
from suite.flows.runner import CallOutputs, Runner
from suite.pair import kept
from suite.records.ran_on import RanOn


class BroughtBackRunner(Runner):
    """Gives the outputs that a kept script wrote when it ran the artifact on the kept inputs."""

    def __init__(self, path: str, layout: kept.Layout, reference: Sequence[Tensors]) -> None:
        """Read the outputs at `path`. Raw files take their dtypes and shapes from `reference`."""
        self._outputs = kept.read_device_outputs(path, layout, reference)
        # Why the outputs cannot be those of a device's HTP. It is empty if they can be.
        self.doubt = kept.why_not_from_device(Path(path), layout.flow, layout.lowered)
        # Without a script's receipt, there is only the user's word for where the outputs came from.
        self.ran_on = RanOn.DEVICE if not self.doubt and kept.has_receipt(Path(path)) else None

    def run(self, calls: Iterable[Tensors]) -> Sequence[CallOutputs]:
        """Return the outputs that were read. The calls were already made elsewhere."""
        return self._outputs
