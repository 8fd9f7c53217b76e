"""Runs a pair, a cut or a script in a child, and remembers the outcome on disk."""
