"""Says whether a device can run what this machine compiles, and if not, how to mend that."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from suite.core.errors import Stop, ToolchainError, UsageError
from suite.flows.htp import SOCS
from suite.flows.htp.chips import ARCHITECTURES
from suite.flows.htp.qairt import WHEEL, release_of
from suite.records.devices import DeviceFacts

_NO_NPU_FIXES = {
    "Linux": "Check that /dev/fastrpc-cdsp exists and that this user may open it.",
    "Windows": "Install or update the NPU's driver, and check it in Device Manager.",
}


@dataclass(frozen=True)
class DevicePart:
    """The state of one part of a device."""

    name: str
    description: str
    # The error that a run stops with, if this part is wrong.
    problem: Stop | None = None
    # What the user should know of a part that will do.
    warning: str = ""


def soc_of(facts: DeviceFacts) -> str | None:
    """Return the name of a device's SoC, or None if it has none that this toolchain knows."""
    return next((name for name, number in SOCS.items() if number == facts.soc_number), None)


def parts_of(facts: DeviceFacts, host: Mapping[str, Any], socs: Sequence[str]) -> Iterator[DevicePart]:
    """Yield each part of a device, as far as it can be judged.

    `host` is this machine's environment, and `socs` are those that the user asked for, if any.
    """
    yield DevicePart("platform", f"{facts.os}, Python {facts.python}")
    yield _packages(facts, host)
    if facts.load_error:
        return
    yield _qairt(facts, host)
    yield _soc(facts, socs)


def _install_command(facts: DeviceFacts, host: Mapping[str, Any]) -> str:
    """Return the command that gives the device the versions which this machine has."""
    versions = host["packages"]
    requirements = [f"{name}=={versions[name]}" if name in versions else name for name in facts.packages]
    return f"{facts.interpreter} -m pip install {' '.join(requirements)}"


def _packages(facts: DeviceFacts, host: Mapping[str, Any]) -> DevicePart:
    description = ", ".join(f"{name} {version}" for name, version in facts.packages.items())
    fix = f"Run this on the device: {_install_command(facts, host)}"
    missing = [name for name, version in facts.packages.items() if not version]
    older = [
        f"{name} {version}, which is older than this machine's {host['packages'][name]}"
        for name, version in facts.packages.items()
        if version and release_of(version)[:2] < release_of(host["packages"].get(name, ""))[:2]
    ]
    cause = ""
    if missing:
        cause = f"the device's Python {facts.python} lacks {' and '.join(missing)}"
    elif facts.load_error:
        cause = f"the device cannot load QNN ({facts.load_error})"
    elif older:
        cause = f"the device has {older[0]}, so it may not load the models that this machine writes"
    return DevicePart("packages", description, ToolchainError(f"{cause}. {fix}") if cause else None)


def _qairt(facts: DeviceFacts, host: Mapping[str, Any]) -> DevicePart:
    """Compare the two builds. QNN loads the contexts of earlier releases, and not those of later ones."""
    ours, theirs = host["qairt"] or "", facts.qairt
    if release_of(theirs) < release_of(ours):
        fix = f"Run this on the device: {_install_command(facts, host)}"
        if host["qairt_from"] != WHEEL:
            fix = f"Unset QNN_SDK_ROOT here, or give the device a newer {WHEEL}."
        cause = f"the device's QAIRT {theirs} cannot load what this machine's newer {ours} compiles"
        return DevicePart("QAIRT", theirs, ToolchainError(f"{cause}. {fix}"))
    if release_of(theirs) > release_of(ours):
        warning = f"the device has QAIRT {theirs}, and the models are compiled here with the older {ours}"
        return DevicePart("QAIRT", theirs, warning=warning)
    return DevicePart("QAIRT", theirs)


def _soc(facts: DeviceFacts, socs: Sequence[str]) -> DevicePart:
    if not facts.is_arm:
        warning = f"the device is {facts.name}, where QNN only simulates HTP. No result is from hardware"
        return DevicePart("SoC", "none", warning=warning)
    if not facts.has_npu:
        fix = _NO_NPU_FIXES.get(facts.system, "Give a Snapdragon that runs Linux or Windows.")
        return DevicePart("SoC", "none", ToolchainError(f"QNN finds no NPU on the device. {fix}"))
    soc = soc_of(facts)
    if soc is None:
        return _unknown_soc(facts, socs)
    description = f"{soc}, with HTP V{facts.architecture}"
    if others := [name for name in socs if name != soc]:
        cause = f"the device is an {soc}, and --soc asks to compile for {' and '.join(others)}"
        return DevicePart("SoC", description, UsageError(f"{cause}. Drop --soc, or give --soc {soc}."))
    return DevicePart("SoC", description)


def _unknown_soc(facts: DeviceFacts, socs: Sequence[str]) -> DevicePart:
    """Judge a chip that this toolchain cannot compile for. The user may name another with the same HTP."""
    if facts.architecture:
        description = f"number {facts.soc_number}, with HTP V{facts.architecture}"
        cause = f"the device's SoC ({description}) is not known to this toolchain"
        stand_ins = [name for name in SOCS if ARCHITECTURES[name] == facts.architecture]
    else:
        description, cause, stand_ins = "unknown", "QNN does not say which SoC the device has", list(SOCS)
    if len(socs) == 1 and socs[0] in stand_ins:
        return DevicePart("SoC", description, warning=f"{cause}, so the models are compiled for {socs[0]}")
    fix = f"Give --soc with the nearest of: {', '.join(stand_ins)}."
    if not stand_ins:
        fix = "Use a toolchain that lists that HTP."
    return DevicePart("SoC", description, UsageError(f"{cause}. {fix}"))
