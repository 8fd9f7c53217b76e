"""What a probe is of, which is a model in a flow, and the time and memory that the probe gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from suite.core import machine
from suite.isolation import watch
from suite.pair.spec import DEFAULT_SECONDS, Pair, PairRequest
from suite.records.identity import ExportedIdentity, Identity
from suite.records.runs import Settings
from suite.sources import CaseRef

# A probe of a pair that ended by itself gets this many seconds, and this many times that pair's on top.
_LEAST_SECONDS = 30.0
_PATIENCE = 10


class Probed(Protocol):
    """A model in a flow. It is a `Target` or a `Failure`, and `Target` describes each attribute."""

    @property
    def case(self) -> CaseRef | None: ...
    @property
    def flow(self) -> str: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def fingerprint(self) -> str: ...
    @property
    def private(self) -> bool: ...
    @property
    def calls(self) -> Sequence[int] | None: ...
    @property
    def seconds(self) -> float | None: ...
    @property
    def calibration_calls(self) -> Sequence[int] | None: ...
    @property
    def rewrites(self) -> Sequence[str]: ...


@dataclass(frozen=True)
class Target:
    """A pair that the user named."""

    case: CaseRef
    flow: str
    settings: Settings
    # It changes when the model or its data do, so that no cached outcome stands for another model.
    fingerprint: str = ""
    # Whether the model is the user's own, whose values should stay out of a repro script.
    private: bool = True
    # The positions of the calls to judge, if not all.
    calls: Sequence[int] | None = None
    # How long the pair took, if that is to limit its probes.
    seconds: float | None = None
    # The positions of the calls to calibrate on, if not all. Only for a pair with no other calibration data.
    calibration_calls: Sequence[int] | None = None
    # Once the model is loaded: what it holds, and the digests of its files, as in `Result.files`.
    identity: Identity = field(default_factory=Identity)
    files: Mapping[str, str] = field(default_factory=dict)

    @property
    def nodes(self) -> Mapping[str, tuple[str, str]]:
        """Each node's op and module, by the node's name. It is empty unless the model has been exported."""
        return self.identity.nodes if isinstance(self.identity, ExportedIdentity) else {}

    @property
    def rewrites(self) -> Sequence[str]:
        """Name the rewrites that every probe applies. A target has none but those in its own recipe."""
        return ()

    def request(self) -> PairRequest:
        """Return the request that runs this pair on its chosen calls."""
        pair = Pair(self.case, self.flow)
        return PairRequest(
            pair,
            self.settings.without_speed_bars(),
            calls=self.calls,
            calibration_calls=self.calibration_calls,
        )


def full_seconds(probed: Probed) -> float:
    """Return the time limit that the pair itself has."""
    assert probed.case
    return probed.settings.timeout or probed.case.timeout or DEFAULT_SECONDS


def probe_seconds(probed: Probed) -> float:
    """Return the time limit for a probe that should take about as long as the pair did."""
    if probed.seconds is None:
        return full_seconds(probed)
    return min(full_seconds(probed), _LEAST_SECONDS + _PATIENCE * probed.seconds)


def limits_for(probed: Probed, least_seconds: float = 0.0) -> watch.Limits:
    """Return the limits for a child that works on the pair."""
    memory = probed.settings.memory_limit or machine.default_memory_limit_mb()
    return watch.Limits(max(probe_seconds(probed), least_seconds), memory)


def settings_for_a_part(settings: Settings) -> Settings:
    """Return the settings without those that speak of the whole model, and mean nothing for a cut of it."""
    return replace(settings, reference=None, postprocess=None, require={}, recipe=None)
