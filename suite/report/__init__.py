"""Reports, each a function of results alone. Nothing here imports torch."""
