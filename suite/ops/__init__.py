"""The `ops` suite: single operators and small patterns, one module a family.

docs/reference/suites.md lists them.
"""
