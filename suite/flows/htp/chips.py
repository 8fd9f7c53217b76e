"""Checks whether the chips that a file was compiled for include the SoC of a run."""

from collections.abc import Sequence

from suite.core.errors import UsageError
from suite.flows.base import Chip
from suite.flows.htp import SOCS

_SOCS_BY_ARCHITECTURE = {
    68: ("QCM6490", "SA8295", "SA8540", "SM8350"),
    69: ("SM8450", "SM8475", "SXR2230P"),
    73: ("QCS9100", "SA8255", "SC8380XP", "SM7675", "SM8550", "SM8635", "SSG2115P", "SSG2125P", "SXR1230P"),
    75: ("SM8650",),
    79: ("SM8750", "SXR2330P"),
    81: ("SA8797", "SAR2230P", "SC8480XP", "SM8845", "SM8850", "SW6100"),
}
ARCHITECTURES = {soc: architecture for architecture, socs in _SOCS_BY_ARCHITECTURE.items() for soc in socs}
_NAMES = {number: name for name, number in SOCS.items()}


def best_for(soc: str, chips: Sequence[Chip]) -> Chip | None:
    """Return the chip whose context suits `soc` best: its own, or else the newest that is not newer."""
    usable = [chip for chip in chips if chip.architecture <= ARCHITECTURES[soc]]
    return max(usable, key=lambda chip: (chip.soc == SOCS[soc], chip.architecture), default=None)


def check(file: str, soc: str, chips: Sequence[Chip]) -> str:
    """Refuse a file none of whose `chips` suits `soc`. Return a warning if one only nearly does, else ""."""
    best = best_for(soc, [chip for chip in chips if chip.soc in (0, SOCS[soc])])
    if best is None:
        raise UsageError(_refusal(file, soc, chips))
    if best.architecture in (0, ARCHITECTURES[soc]):
        return ""
    # ONNX Runtime's provider counts such a context as supported, but prefers that it is compiled again.
    return (
        f"{file} was built for HTP V{best.architecture}, and {soc} has V{ARCHITECTURES[soc]}. "
        f"Build it for {soc} to use that HTP fully"
    )


def _refusal(file: str, soc: str, chips: Sequence[Chip]) -> str:
    """Say why a file for these chips cannot run on `soc`, and which --soc would suit it."""
    other_socs = list(dict.fromkeys(chip.soc for chip in chips if chip.soc not in (0, SOCS[soc])))
    if not other_socs:
        return _architecture_refusal(file, soc, min(chip.architecture for chip in chips))
    known = [_NAMES[number] for number in other_socs if number in _NAMES]
    if not known:
        return (
            f"{file} was built for SoC number {other_socs[0]}, which is not known to this toolchain. "
            "Check it with a toolchain that lists that SoC."
        )
    message = f"{file} was built for {' and '.join(known)}, and this run is for {soc}."
    if len(known) == 1 and ARCHITECTURES[known[0]] != ARCHITECTURES[soc]:
        message += f" Their HTPs are V{ARCHITECTURES[known[0]]} and V{ARCHITECTURES[soc]}."
    return f"{message} Give --soc {' or '.join(known)}."


def _architecture_refusal(file: str, soc: str, architecture: int) -> str:
    """Say that a file needs a later HTP than `soc` has, and which SoCs have that HTP."""
    start = f"{file} was built for HTP V{architecture}"
    if architecture not in _SOCS_BY_ARCHITECTURE:
        return (
            f"{start}, which is not known to this toolchain. Check it with a toolchain that lists that HTP."
        )
    return (
        f"{start}, and this run is for {soc}, whose V{ARCHITECTURES[soc]} cannot run it. "
        f"Build it for {soc}, or give --soc {' or '.join(_SOCS_BY_ARCHITECTURE[architecture])}."
    )
