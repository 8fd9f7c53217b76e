"""What an interpreter would really import for each package. It runs as a script, with no other package."""

import json
import sys
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path, PurePath


def origins(name: str) -> dict[str, str | None]:
    """Return the package's `version`, and as `shadow` whatever Python imports in place of its files."""
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return {"version": None, "shadow": None}
    for module, file in _outermost_modules(distribution, name).items():
        imported = _file_of(module)
        if not imported or Path(imported).resolve() != Path(str(distribution.locate_file(file))).resolve():
            return {"version": distribution.version, "shadow": imported or f"a {module} with no code"}
    return {"version": distribution.version, "shadow": None}


def _outermost_modules(distribution: metadata.Distribution, name: str) -> dict[str, PurePath]:
    """Return the file of each module that no other encloses. A namespace package has many."""
    files = [PurePath(file) for file in distribution.files or () if file.suffix == ".py"]
    packages = {file.parent for file in files if file.name == "__init__.py"}
    modules = {}
    for file in files:
        path = file.parent if file.name == "__init__.py" else file.with_suffix("")
        if packages.isdisjoint(path.parents) and all(map(str.isidentifier, path.parts)):
            modules[".".join(path.parts)] = file
    # A wheel may also ship a stray folder such as `tests`, which any project would shadow.
    own = {module: file for module, file in modules.items() if module.split(".")[0] == name.replace("-", "_")}
    return own or modules


def _file_of(module: str) -> str | None:
    """Stop at the first enclosing package that has code, since looking inside it would import it."""
    parts = module.split(".")
    with suppress(ImportError, ValueError):
        for depth in range(1, len(parts) + 1):
            spec = util.find_spec(".".join(parts[:depth]))
            if spec is None or spec.origin:
                return spec.origin if spec else None
    return None


if __name__ == "__main__":
    print(json.dumps({name: origins(name) for name in sys.argv[1:]}))
