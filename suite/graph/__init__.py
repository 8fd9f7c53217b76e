"""A model as a list of steps, which can be cut, tapped and written as source. `nodes` imports no torch."""
