"""The `models` suite: whole networks with generated weights. docs/models.md lists them."""
