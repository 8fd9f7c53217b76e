"""The `opinfo` suite: PyTorch's own operator samples as cases. docs/reference/suites.md describes it.

Importing this package costs nothing. The first call loads torch's database, through `suite.opinfo.database`.
"""

from suite.core.cases import Case

__all__ = ["cases", "find"]


def cases(*, all_samples: bool) -> list[Case]:
    """List a few samples of each op, or all of them. A sample has the same name either way."""
    from suite.opinfo import catalogue

    return catalogue.cases(all_samples=all_samples)


def find(name: str, dtype: str) -> Case:
    """Return the case of any sample, without drawing another op's samples, or raise KeyError."""
    from suite.opinfo import catalogue

    return catalogue.find(name, dtype)
