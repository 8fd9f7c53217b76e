"""How a node that a rewrite added to an ONNX model is traced back to the user's node. Imports no torch."""

# The key, in a new node's metadata, of the name of the user's node that it is a part of.
PART_OF = "lowercheck.part_of"
