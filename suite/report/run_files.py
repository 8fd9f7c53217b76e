"""Keeps track of the logs and the findings' files of several runs, by the names that they get in a merge."""

# Paths are plain strings here: with one log for each pair, pathlib would cost more than the reading.
# ruff: noqa: PTH113, PTH114, PTH123

import os
from pathlib import Path


class RunFiles:
    """Maps the name of each file in a merged run to where the file is now.

    A run may come from elsewhere, so no name or link that leads out of its folder is followed.
    """

    def __init__(self) -> None:
        self._paths: dict[str, str] = {}
        # Resolving a path is slow, so it is done once for each folder.
        self._is_inside_run: dict[str, bool] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._paths

    def add(self, prefix: str, run: Path, name: str) -> None:
        """Give the file `name` in the resolved folder `run` the merged name `prefix + name`."""
        if name.startswith("/") or ".." in name.split("/") or "\0" in name:
            return
        path = f"{run}/{name}"
        folder = path.rpartition("/")[0]
        if folder not in self._is_inside_run:
            self._is_inside_run[folder] = Path(folder).resolve().is_relative_to(run)
        if self._is_inside_run[folder]:
            self._paths[prefix + name] = path

    def read(self, name: str | None) -> bytes | None:
        """Return the content of the file with this merged name, or None if it is absent or is a link."""
        path = self._paths.get(name or "")
        if path is None or os.path.islink(path) or not os.path.isfile(path):
            return None
        with open(path, "rb", buffering=0) as file:
            return file.readall()

    def copy_to(self, out: Path) -> None:
        """Copy every file that can be read into `out`, under its merged name."""
        for folder in {name.rpartition("/")[0] for name in self._paths}:
            (out / folder).mkdir(parents=True, exist_ok=True)
        for name in self._paths:
            content = self.read(name)
            if content is not None:
                with open(f"{out}/{name}", "wb") as copy:
                    copy.write(content)
