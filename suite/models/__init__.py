"""The `models` suite: whole networks with generated weights. docs/reference/suites.md lists them."""
