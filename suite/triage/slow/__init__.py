"""Turns a gap in speed, which `baseline.gaps` finds, into a draft. `pipeline` has the steps in order."""
