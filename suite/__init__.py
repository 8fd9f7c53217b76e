"""lowercheck's Python interface. Only the names in `__all__` are public; every submodule is internal."""

from suite.cases import case

__all__ = ["case"]
