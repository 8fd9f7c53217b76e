"""Takes this machine's paths out of text that is meant to be shared."""

import re
import sys
import tempfile
from functools import cache
from pathlib import Path

# The slash that starts an absolute path: not one inside a URL or a relative path.
_START = r"/(?:(?<=file:///)|(?<![\w./~>-]/))"
_PART = r"[^/\s\"'`:;,()<>\[\]]++"
_LIBRARY = re.compile(rf"{_START}(?:{_PART}/){{0,32}}?(?:site|dist)-packages(?=/)")
_OWN_LIBRARY = re.compile(r"<python>/lib\w*/python[\d.]+/site-packages")
# ONNX node names look like absolute paths (/features/0/Conv), so only these roots are taken for paths.
_ROOTS = "root|tmp|var|mnt|media|srv|opt|data|scratch|work|workspace|builds|private|nfs|__w"
_ROOTED = re.compile(rf"{_START}(?:(?:home|Users)/{_PART}|(?:{_ROOTS})(?=/))(/{_PART})*")


def scrub(text: str) -> str:
    """Paths under the working folder become relative. Other local paths keep only their ends."""
    if "/" not in text:
        return text
    pattern, names = _own_folders(Path.cwd(), tempfile.gettempdir())
    text = pattern.sub(lambda match: names[match[0]], _LIBRARY.sub("<site-packages>", text))
    text = _OWN_LIBRARY.sub("<site-packages>", text)
    return _ROOTED.sub(r"<path>\1", text)


@cache
def _own_folders(cwd: Path, temporary: str) -> tuple[re.Pattern[str], dict[str, str]]:
    """Matched by their exact names, which may hold spaces."""
    names = {
        temporary: "<tmp>",
        str(Path.home()): "~",
        str(Path(__file__).parents[2]): "<lowercheck>",
        sys.base_prefix: "<python>",
        sys.prefix: "<python>",
        str(cwd): ".",
    }
    folders = sorted(names.keys() - {"/", "/usr"}, key=len, reverse=True)
    choices = "|".join(re.escape(folder[1:]) for folder in folders)
    return re.compile(rf"{_START}(?:{choices})(?![\w-]|\.\w)"), names
