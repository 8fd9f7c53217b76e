"""The names that results store for a model that generates."""

# The name of its task.
GENERATION = "generation"
# The graphs that it is split into. --method takes these names.
ENCODER = "encoder"
PREFILL = "prefill"
DECODE = "decode"
GRAPH_NAMES = (ENCODER, PREFILL, DECODE)


def in_graph(graph: str, text: str) -> str:
    """Start a message with the graph that it is about, if there is one."""
    return f"{graph} graph: {text}" if graph and text else text
