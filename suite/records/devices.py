"""What the machine of --device says of itself. The names of the fields are a stored format."""

from collections.abc import Mapping
from dataclasses import dataclass, field

_ARM_MACHINES = ("aarch64", "arm64")


@dataclass(frozen=True, kw_only=True)
class DeviceFacts:
    """One device's answer. Nothing here comes from the option that named the device."""

    # As Python's `platform` gives them, such as "Linux" and "aarch64", and then the system's full version.
    system: str
    machine: str
    os: str = ""
    # The version of its Python, and that interpreter's path.
    python: str = ""
    interpreter: str = ""
    # The version of each package that a device needs, or None for one that is not installed.
    packages: Mapping[str, str | None] = field(default_factory=dict)
    # Why those packages or their libraries do not load. The fields below are then unknown.
    load_error: str = ""
    # The build of QAIRT, as HTP's library gives it.
    qairt: str = ""
    # Whether the framework found an NPU.
    has_npu: bool = False
    # QNN's number of the SoC, and the version of its HTP. Each is 0 where no hardware gave one.
    soc_number: int = 0
    architecture: int = 0

    @property
    def name(self) -> str:
        """The platform, such as "linux-aarch64". With the SoC, it tells one kind of device from another."""
        return f"{self.system}-{self.machine}".lower()

    @property
    def is_arm(self) -> bool:
        return self.machine.lower() in _ARM_MACHINES

    @property
    def is_hardware(self) -> bool:
        """Whether a real HTP runs the models. On any machine but an Arm one, QNN only simulates HTP."""
        return self.is_arm and self.has_npu

    @property
    def versions(self) -> dict[str, str]:
        """The versions that a result from this device depends on, named apart from those of the host."""
        versions = {**self.packages, "qairt": self.qairt}
        versions.pop("numpy", None)
        return {f"device {name}": version for name, version in versions.items() if version}
