"""Finds the published faults that real models hit. docs/reference/triage.md describes the method.

catalogue   the models, by name
building    builds one of them, in a child
sketches    a model's graph and shapes, as they are stored
jobs        what a child does: sketch a model, or write one of its cuts as a case
matching    finds the cuts that hold a finding's trigger
choosing    decides which cut to run next
confirming  runs a cut, and identifies its failure as triage would
crediting   says which finding a failure is, and writes the models into the findings
"""
