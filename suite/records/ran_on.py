"""The places where a lowered model's outputs can come from."""

from enum import StrEnum


class RanOn(StrEnum):
    """Where a runner's outputs were computed."""

    # HTP's x86 simulator ran at least one partition.
    SIMULATOR = "simulator"
    # A CPU ran the whole model: this machine's, or that of --device.
    CPU = "cpu"
    # A real HTP ran at least one partition.
    DEVICE = "device"
