"""Takes this machine's paths out of text that is meant to be shared."""

import re
import sys
import tempfile
from functools import cache
from pathlib import Path

# The slash that starts an absolute path or follows "file://", and not one inside a URL or a relative path.
_FIRST_SLASH = r"/(?:(?<=file:///)|(?<![\w./~>-]/))"
# The name of one file or folder. The repeat is possessive, which keeps the time linear in any text.
_NAME = r"[^/\s\"'`:;,()<>\[\]]++"
_SITE_PACKAGES = re.compile(rf"{_FIRST_SLASH}(?:{_NAME}/){{0,32}}?(?:site|dist)-packages(?=/)")
# _SITE_PACKAGES misses a path with a space in it. This finds it once the interpreter's folder is replaced.
_SITE_PACKAGES_OF_THIS_PYTHON = re.compile(r"<python>/lib\w*/python[\d.]+/site-packages")
# ONNX node names look like absolute paths (/features/0/Conv), so only these roots are taken for paths.
_ROOTS = "root|tmp|var|mnt|media|srv|opt|data|scratch|work|workspace|builds|private|nfs|__w"
_LOCAL_PATH = re.compile(
    rf"{_FIRST_SLASH}(?:(?:home|Users)/{_NAME}|(?:{_ROOTS})(?=/))(?P<last_name>/{_NAME})*"
)


def scrub(text: str) -> str:
    """Make the paths under the working folder relative, and keep only the ends of other local paths."""
    if "/" not in text:
        return text
    known_folder, placeholders = _known_folders(Path.cwd(), tempfile.gettempdir())
    text = _SITE_PACKAGES.sub("<site-packages>", text)
    text = known_folder.sub(lambda match: placeholders[match[0]], text)
    text = _SITE_PACKAGES_OF_THIS_PYTHON.sub("<site-packages>", text)
    return _LOCAL_PATH.sub(r"<path>\g<last_name>", text)


@cache
def _known_folders(cwd: Path, temporary_folder: str) -> tuple[re.Pattern[str], dict[str, str]]:
    """Return a pattern for this process's own folders, and the placeholder for each of them.

    They are matched by their exact names, which may hold spaces.
    """
    placeholders = {
        temporary_folder: "<tmp>",
        str(Path.home()): "~",
        str(Path(__file__).parents[2]): "<lowercheck>",
        sys.base_prefix: "<python>",
        sys.prefix: "<python>",
        str(cwd): ".",
    }
    # One folder may lie inside another, and the innermost should win.
    longest_first = sorted(placeholders.keys() - {"/", "/usr"}, key=len, reverse=True)
    choices = "|".join(re.escape(folder.removeprefix("/")) for folder in longest_first)
    end_of_name = r"(?![\w-]|\.\w)"
    return re.compile(rf"{_FIRST_SLASH}(?:{choices}){end_of_name}"), placeholders
