"""Reports an interpreter's version and packages. It runs as a script in any Python, and needs no package."""

import json
import platform
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata, util
from typing import Any


def facts(packages: Sequence[str]) -> dict[str, Any]:
    """Return Python's version, and the version and module file of each package, without importing any."""
    versions = {}
    files = {}
    for name in packages:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
        if spec := util.find_spec(name.replace("-", "_")):
            files[name] = spec.origin or ""
    return {"python": platform.python_version(), "versions": versions, "files": files}


if __name__ == "__main__":
    print(json.dumps(facts(sys.argv[1:])))
