"""Triage's jobs that touch a model. Each runs in a child of the warm parent."""
