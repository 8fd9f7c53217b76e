"""Writes the reports, each of which is a function of results alone. Nothing here imports torch."""
