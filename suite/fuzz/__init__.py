"""Generates graphs, runs them as ordinary pairs, and steers round the faults that it has found."""
