"""One case x flow pair: what the worker asks for (`spec`), and what the child does (`stages`)."""
