"""Runs pairs in other toolchains, and finds the releases between which an outcome changes."""
