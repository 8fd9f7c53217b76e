"""How a right HTP's fp16 departs from plain rounding. Imports no torch."""

from suite.records.error_model import ErrorCurve, FusingErrorModel

# Each error is the simulator's result less the exact one, after a convolution whose weights are the identity.
_FUSED_GELU = ErrorCurve(4.0, (
    0, 2, 3, 5, 8, 12, 19, 28, 26, -18, -33, -32, -24, -14, -6, -3, -4, -9, -16, -22, -25, -25,
    -19, -10, 3, 16, 28, 35, 9, -5, -6, -2, 0, -1, -4, -2, 13, 40, 35, 24, 11, 0, -9, -13,
    -12, -8, -1, 6, 13, 16, 14, 10, -1, -3, -16, 4, 41, 28, 19, 12, 8, 5, 3, 2, 0,
))  # fmt: skip
_FUSED_SILU = ErrorCurve(8.0, (
    0, 33, 41, 51, 64, 79, 98, 120, 148, 182, 13, -125, -163, -137, -79, -12, 48, 90, 109, 105, 83, 48,
    9, -25, -47, -52, -41, -20, 4, -1, -15, -6, 0, -7, -17, -3, 2, -23, -46, -57, -52, -32, 2, 40,
    73, 95, 100, 80, 36, -27, -91, -139, -173, -145, -4, 182, 148, 120, 98, 79, 64, 51, 41, 33, 0,
))  # fmt: skip

# These errors were measured on the simulator. docs/reference/judge.md has the figures.
ERROR_MODEL = FusingErrorModel(
    gates=("sigmoid", "silu", "gelu"),
    tables={"tanh": (0.0, 0.004), "sigmoid": (0.5, 0.002)},
    table_share=0.03,
    offset_inside=(
        "softplus", "mish", "log_sigmoid_forward", "glu", "elu", "celu", "selu", "expm1", "log1p",
        "atan", "atan2", "sin", "asin", "acos", "sinh", "asinh", "atanh",
    ),
    fused={"gelu": _FUSED_GELU, "silu": _FUSED_SILU},
)  # fmt: skip
