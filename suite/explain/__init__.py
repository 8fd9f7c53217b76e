"""`explain`: which layer loses a model's accuracy, and why. `measure` and `analysis` run in the child."""
