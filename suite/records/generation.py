"""The names of the graphs that a generating model is split into. --method takes them."""

ENCODER = "encoder"
PREFILL = "prefill"
DECODE = "decode"
GRAPH_NAMES = (ENCODER, PREFILL, DECODE)
