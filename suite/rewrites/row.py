"""What a row of the table `suite.rewrites.REWRITES` holds. Imports no torch."""

from dataclasses import dataclass

from suite.records.recipe import Purpose


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """A pattern of ops, and an equivalent way to write what it matches."""

    # A recipe gives this name, so it never changes.
    name: str
    # What the rewrite does, as an imperative in lower case, such as "add a batch dimension".
    advice: str
    # One use of the rewritten form, as a PyTorch expression, for someone who would change the model by hand.
    example: str = ""
    # Where the rewrite serves several layers, a part of the name of the op that the example is for.
    example_op: str = ""
    # How the answer could differ on inputs that the check did not see. The result warns of this.
    caveat: str = ""
    # Whether only the op's operands change. Triage may then take the result for the same op, in a comparison.
    keeps_op: bool = False
    # The functions that rewrite an exported graph and an ONNX model, each as "module:function" in this
    # package. One is empty where its format cannot hold the pattern.
    in_torch: str = ""
    in_onnx: str = ""
    # Whether it goes round a backend's fault, helps quantization, or saves time. Triage tries the first kind.
    purpose: Purpose = Purpose.WORKAROUND
    # Whether a workaround also makes quantization lose less, so that `tune` tries it for accuracy too.
    also_for_accuracy: bool = False
    # The feature of a model that it removes. A finding's title names that, where the rewrite is its fix.
    avoids: str = ""
    # Whether it changes the quantized model and not the float one. A flow's quantization step applies it.
    needs_quantizer: bool = False
    # With `needs_quantizer`: whether it acts on the calibrated observers, before the model is converted.
    changes_observers: bool = False
    # With `needs_quantizer`: why it may change nothing. The result warns of that, with this clause.
    idle_reason: str = ""

    def function(self, *, is_onnx: bool) -> str:
        """Return the "module:function" for one format, or nothing if the rewrite has none for it."""
        return self.in_onnx if is_onnx else self.in_torch
