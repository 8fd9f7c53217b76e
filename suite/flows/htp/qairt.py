"""Where QAIRT is, and what is wrong with it. Only `load` and `system_library` load it."""

import ctypes
import mmap
import os
import re
from pathlib import Path

# The wheel that holds a QAIRT, and the same libraries' place in an SDK.
WHEEL, WHEEL_MODULE = "onnxruntime-qnn", "onnxruntime_qnn"
SDK_LIBRARIES = Path("lib/x86_64-linux-clang")
_NAMES = ("libQnnSystem.so", "libQnnHtp.so")


def user_sdk() -> Path | None:
    root = os.environ.get("QNN_SDK_ROOT")
    return Path(root).absolute() if root else None


def libraries(wheel: Path | None) -> Path | None:
    """The folder of libQnnHtp.so: the user's SDK if one is set, else the wheel's."""
    return sdk / SDK_LIBRARIES if (sdk := user_sdk()) else wheel


def child_environment(wheel: Path | None, scratch: Path) -> dict[str, str]:
    sdk = user_sdk()
    if sdk is None:
        # With QNN_SDK_ROOT unset, ExecuTorch downloads an SDK. The wheel's libraries stand in for one.
        sdk = scratch / "qairt"
        (sdk / SDK_LIBRARIES).parent.mkdir(parents=True)
        if wheel:
            (sdk / SDK_LIBRARIES).symlink_to(wheel)
    # QNN's libraries are opened by bare name.
    path = os.pathsep.join(filter(None, [str(sdk / SDK_LIBRARIES), os.environ.get("LD_LIBRARY_PATH")]))
    return {"QNN_SDK_ROOT": str(sdk), "LD_LIBRARY_PATH": path}


def build_in(folder: Path | None) -> str | None:
    library = folder and folder / "libQnnHtp.so"
    if not library or not library.is_file() or not library.stat().st_size:
        return None
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return build_named_in(data)


def build_named_in(data: bytes | mmap.mmap) -> str | None:
    """A library holds its build's name, and so does each context that it compiles."""
    found = re.search(rb"v2\.\d+\.\d+\.\d{6,}", data)
    return found[0][1:].decode() if found else None


def other_build(build: str | None) -> str:
    """End a sentence about a file that `build` compiled, or return "" if that is the release in use."""
    ours = build_in(libraries(None))
    if not build or not ours or _release(build) == _release(ours):
        return ""
    return f"was built with QAIRT {build}, and this is {ours}. Build it again, or set QNN_SDK_ROOT"


def is_newer(build: str | None) -> bool:
    """Say whether `build` is a later release than ours, which need not read its contexts. In the child."""
    ours = build_in(libraries(None))
    return bool(build and ours and _release(build) > _release(ours))


def _release(build: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", build)[:3]]


def problem(wheel: Path | None) -> str | None:
    if (folder := libraries(wheel)) is None:
        return f"no QAIRT was found. Install {WHEEL}, which holds one, or set QNN_SDK_ROOT."
    if not (missing := [name for name in reversed(_NAMES) if not (folder / name).is_file()]):
        return None
    fix = "Point QNN_SDK_ROOT at a QAIRT SDK, or unset it." if user_sdk() else f"Reinstall {WHEEL}."
    return f"{folder} has no {' or '.join(missing)}. {fix}"


def load() -> None:
    """So that a library which cannot load says why. In the child, after every import, or torch segfaults."""
    for name in _NAMES:
        _open(name)


def system_library() -> ctypes.CDLL:
    """Load the library that reads context binaries. In the child."""
    return _open(_NAMES[0])


def _open(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(os.environ["QNN_SDK_ROOT"], SDK_LIBRARIES, name)))
