"""Other toolchains, and the releases between which an outcome changes."""
