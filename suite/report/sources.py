"""The logs and findings' files of several runs, under the names that they have once merged."""

# Plain strings for paths: with a log a pair, pathlib would cost more than the reading.
# ruff: noqa: PTH113, PTH114, PTH123

import os
from pathlib import Path


class Sources:
    """A run may come from elsewhere, so no name or link that leads out of it is followed."""

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        self._inside: dict[str, bool] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def add(self, prefix: str, run: Path, name: str) -> None:
        """Gives the file `name` of the resolved folder `run` the merged name `prefix + name`."""
        if name.startswith("/") or ".." in name.split("/") or "\0" in name:
            return
        path = f"{run}/{name}"
        parent = path.rpartition("/")[0]
        if parent not in self._inside:
            self._inside[parent] = Path(parent).resolve().is_relative_to(run)
        if self._inside[parent]:
            self._paths[prefix + name] = path

    def read(self, name: str | None) -> bytes | None:
        path = self._paths.get(name or "")
        if path is None or os.path.islink(path) or not os.path.isfile(path):
            return None
        with open(path, "rb", buffering=0) as file:
            return file.readall()

    def copy_to(self, out: Path) -> None:
        for folder in {name.rpartition("/")[0] for name in self._paths}:
            (out / folder).mkdir(parents=True, exist_ok=True)
        for name in self._paths:
            if (content := self.read(name)) is not None:
                with open(f"{out}/{name}", "wb") as copy:
                    copy.write(content)
