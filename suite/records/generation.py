"""The names that results store for a model that generates."""

# The name of its task.
GENERATION = "generation"
# The graphs that it is split into. --method takes these names.
ENCODER = "encoder"
PREFILL = "prefill"
DECODE = "decode"
GRAPH_NAMES = (ENCODER, PREFILL, DECODE)
