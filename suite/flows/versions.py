"""The version gate for code that replaces a framework's private names. Imports no torch."""

import re
from collections.abc import Callable, Mapping
from importlib import metadata

# Returns a package's version from its name, or None if it is not installed.
VersionLookup = Callable[[str], str | None]


def installed_version(package: str) -> str | None:
    """Return the version of a package in this interpreter, or None if it is not installed."""
    return next((distribution.version for distribution in metadata.distributions(name=package)), None)


def are_installed(written_for: Mapping[str, str], version_of: VersionLookup | None = None) -> bool:
    """Tell whether each package is installed, as a release of its major.minor in `written_for`."""
    version_of = version_of or installed_version
    return all(_is_release_of(series, version_of(package)) for package, series in written_for.items())


def series_of(version: str) -> str:
    """Return the major.minor of a version, such as "1.6" for "1.6.0+cpu"."""
    return ".".join(version.split(".")[:2])


def _is_release_of(series: str, version: str | None) -> bool:
    # A nightly or a source build (2.15.0.dev1, 2.15.0a0+git) may differ from the release.
    return bool(re.fullmatch(rf"{re.escape(series)}\.\d+(\+(cpu|cu\d+))?", version or ""))
