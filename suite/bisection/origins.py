"""Prints, as JSON, what this interpreter would really import for each package that is named.

It runs as a script in another toolchain, so it may use only the standard library.
"""

import json
import sys
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path, PurePath


def origin_of(name: str) -> dict[str, str | None]:
    """Return the package's `version`, and as `shadow` whatever Python imports in place of its files."""
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return {"version": None, "shadow": None}
    return {"version": distribution.version, "shadow": _shadow(distribution, name)}


def _shadow(distribution: metadata.Distribution, name: str) -> str | None:
    """Return what Python would import in place of one of the package's modules, if anything."""
    for module, file in _outermost_modules(distribution, name).items():
        imported_file = _file_of(module)
        if not imported_file:
            return f"a {module} with no code"
        installed_file = Path(str(distribution.locate_file(file)))
        if Path(imported_file).resolve() != installed_file.resolve():
            return imported_file
    return None


def _outermost_modules(distribution: metadata.Distribution, name: str) -> dict[str, PurePath]:
    """Return the file of each module that no other encloses. A namespace package has many."""
    files = [PurePath(file) for file in distribution.files or () if file.suffix == ".py"]
    packages = {file.parent for file in files if file.name == "__init__.py"}
    modules = {}
    for file in files:
        path = file.parent if file.name == "__init__.py" else file.with_suffix("")
        is_importable = all(part.isidentifier() for part in path.parts)
        if is_importable and packages.isdisjoint(path.parents):
            modules[".".join(path.parts)] = file
    # A wheel may also ship a stray folder such as `tests`, which any project would shadow.
    import_name = name.replace("-", "_")
    namesakes = {module: file for module, file in modules.items() if module.split(".")[0] == import_name}
    return namesakes or modules


def _file_of(module: str) -> str | None:
    """Return the file that Python would run first to import a module, without running it.

    The search stops at the first enclosing package that has code, since looking inside would import it.
    """
    parts = module.split(".")
    with suppress(ImportError, ValueError):
        for depth in range(1, len(parts) + 1):
            spec = util.find_spec(".".join(parts[:depth]))
            if spec is None:
                return None
            if spec.origin:
                return spec.origin
    return None


if __name__ == "__main__":
    print(json.dumps({name: origin_of(name) for name in sys.argv[1:]}))
