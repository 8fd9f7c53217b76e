"""`explain` finds which layer loses a model's accuracy, and why.

`measure`, `errors`, `diagnosis` and `analysis` run in a child. The other modules import no torch.
"""
