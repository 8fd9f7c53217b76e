import os
import shutil

import pytest


def program(name):
    """A skip in CI would hide that the tests never ran."""
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not on PATH")
    return path
