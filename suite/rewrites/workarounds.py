"""The rewrites that go round a backend's faults. Imports no torch."""

from suite.rewrites.row import Rewrite

# Triage and `tune` try them in this order.
WORKAROUNDS = (
    Rewrite(
        name="square_by_multiplying",
        advice="write a square as a product",
        in_torch="arithmetic:multiply_square_in_torch",
        in_onnx="arithmetic:multiply_square_in_onnx",
    ),
)
