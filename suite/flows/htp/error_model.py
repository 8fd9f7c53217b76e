"""How a right HTP's fp16 departs from plain rounding. Imports no torch."""

from suite.flows.base import ErrorModel

# As measured on the simulator. docs/judge.md has the figures.
ERROR_MODEL = ErrorModel(
    gates=("sigmoid", "silu", "gelu"),
    tables={"tanh": (0.0, 0.004), "sigmoid": (0.5, 0.002)},
    table_share=0.03,
    offset_inside=(
        "softplus", "mish", "log_sigmoid_forward", "glu", "elu", "celu", "selu", "expm1", "log1p",
        "atan", "atan2", "sin", "asin", "acos", "sinh", "asinh", "atanh",
    ),
)  # fmt: skip
