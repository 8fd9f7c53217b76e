"""The one way to replace a file."""

import os
from pathlib import Path


def write_whole(file: Path, text: str) -> None:
    """A kill leaves the old file or the new one."""
    draft = file.with_name(f".{file.name}.{os.urandom(4).hex()}")
    draft.write_text(text, encoding="utf-8", errors="replace")
    draft.replace(file)
