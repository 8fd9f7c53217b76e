"""The rewrites that only make a model faster. Imports no torch."""

from suite.records.recipe import Purpose
from suite.rewrites.row import Rewrite

FOR_SPEED = (
    Rewrite(
        name="conv1d_in_rows",
        advice="cut the input of each long 1-D convolution into 8 rows, and convolve those as an image",
        in_torch="tiling:conv1d_in_rows_in_torch",
        in_onnx="tiling:conv1d_in_rows_in_onnx",
        purpose=Purpose.SPEED,
    ),
)
