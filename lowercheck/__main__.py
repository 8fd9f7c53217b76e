"""Makes `python -m lowercheck` the same program as the `lowercheck` console script."""

import sys

from suite.cli import main

if __name__ == "__main__":
    sys.exit(main())
