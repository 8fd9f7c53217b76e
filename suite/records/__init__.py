"""What a run stores: its results and its manifest. Nothing here imports torch."""
