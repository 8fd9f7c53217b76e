"""The `ops` suite: single operators and small patterns, one module a family. docs/ops.md lists them."""
