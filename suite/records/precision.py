"""The number format that a flow computes in. Results and plug-in flows give it by name, such as "16a8w"."""

import re
from dataclasses import dataclass

_QUANTIZED_NAME = re.compile(r"(?P<activations>\d+)a(?:(?P<weights>\d+)w)?(?P<suffix>.*)")


@dataclass(frozen=True, kw_only=True)
class Precision:
    """A float format, or the bits of quantized activations and weights. Make one with `named`."""

    name: str
    # Both are None for a float format.
    activation_bits: int | None = None
    weight_bits: int | None = None
    # True where blocks of a weight's rows have their own scales, as in "16a4w_block". Otherwise the flow's
    # options and the recipe choose between one scale for each tensor and one for each channel.
    has_block_scales: bool = False

    @classmethod
    def named(cls, name: str) -> "Precision":
        """Read a name such as "fp16", "bf16" or "16a8w". A name that gives no bits is a float format."""
        match = _QUANTIZED_NAME.fullmatch(name)
        if not match:
            return cls(name=name)
        return cls(
            name=name,
            activation_bits=int(match["activations"]),
            weight_bits=int(match["weights"]) if match["weights"] else None,
            has_block_scales="block" in match["suffix"],
        )

    @property
    def is_quantized(self) -> bool:
        return self.activation_bits is not None

    @property
    def is_float(self) -> bool:
        return not self.is_quantized

    def __str__(self) -> str:
        return self.name


FP32 = Precision.named("fp32")
FP16 = Precision.named("fp16")
BF16 = Precision.named("bf16")
