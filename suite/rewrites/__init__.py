"""The rewrites: other ways to write a part of a model, which give the same answer.

A rewrite is an entry of a recipe, a move of `tune`, a finding's workaround and an experiment of triage.

`REWRITES` below is the table of all rewrites, with one `row.Rewrite` for each. It joins the lists in the
modules `for_accuracy`, `workarounds` and `for_speed`. Those three, this module, `row` and `source` import no
torch. Every other module is plain code that `build.py` may hold, so it imports only torch, numpy, onnx_ir,
the frameworks, and names from its neighbours.

Each function in the table is called as `function(model, nodes, calibration)`. `model` is the module of an
exported program or an `onnx_ir.Model`, which the function changes in place. `nodes` are the nodes that the
recipe names, in order, and `calibration` lists the inputs of each calibration call. The function passes over
a node that does not fit its pattern, and returns the names of those that it changed. It replaces a weight
and never changes one in place, since the user's own model shares that tensor.

A rewrite that needs the quantizer is called in another way, which `flows.quantizer_rewrites` describes.
"""

from suite.core.errors import nearest
from suite.records.recipe import Recipe, RecipeError
from suite.rewrites.for_accuracy import FOR_QUANTIZATION
from suite.rewrites.for_speed import FOR_SPEED
from suite.rewrites.row import Rewrite
from suite.rewrites.workarounds import WORKAROUNDS

REWRITES: dict[str, Rewrite] = {
    rewrite.name: rewrite for rewrite in (*FOR_QUANTIZATION, *WORKAROUNDS, *FOR_SPEED)
}
# The functions that apply one rewrite to the named nodes of a model, in each format.
TORCH_APPLIER = "torch_edits:rewrite_module"
ONNX_APPLIER = "onnx_edits:rewrite_onnx"


def check_names(recipe: Recipe) -> None:
    """Raise RecipeError if the recipe names a rewrite that does not exist."""
    for entry in recipe.rewrites:
        if entry.name not in REWRITES:
            guess = nearest(entry.name, REWRITES) or f" The rewrites are {', '.join(REWRITES)}."
            raise RecipeError(f"the recipe's rewrite {entry.name!r} does not exist.{guess}")
