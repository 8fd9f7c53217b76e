"""The places where a lowered model's outputs can come from."""

from enum import StrEnum


class RanOn(StrEnum):
    """Where a runner's outputs were computed."""

    # HTP's x86 simulator ran at least one partition.
    SIMULATOR = "simulator"
    # This machine's CPU ran the whole model.
    CPU = "cpu"
    DEVICE = "device"
    # The outputs were read from a file, and cannot be those of a device's HTP.
    BROUGHT_BACK = "brought_back"
