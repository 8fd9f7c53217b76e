"""Finds QAIRT, and says what is wrong with it. Only `load` and the two `_library` functions load it."""

import ctypes
import mmap
import os
import re
from pathlib import Path

# The wheel that holds a QAIRT, and the same libraries' place in an SDK.
WHEEL, WHEEL_MODULE = "onnxruntime-qnn", "onnxruntime_qnn"
SDK_LIBRARIES = Path("lib/x86_64-linux-clang")
_SYSTEM_LIBRARY = "libQnnSystem.so"
_HTP_LIBRARY = "libQnnHtp.so"
_LIBRARY_NAMES = (_SYSTEM_LIBRARY, _HTP_LIBRARY)


def user_sdk() -> Path | None:
    """Return the QAIRT SDK that QNN_SDK_ROOT names, if it is set."""
    root = os.environ.get("QNN_SDK_ROOT")
    return Path(root).absolute() if root else None


def libraries(wheel: Path | None) -> Path | None:
    """Return the folder of libQnnHtp.so: the user's SDK if one is set, or else the wheel's folder."""
    sdk = user_sdk()
    return sdk / SDK_LIBRARIES if sdk else wheel


def child_environment(wheel: Path | None, scratch: Path) -> dict[str, str]:
    """Return the environment variables with which a child finds QAIRT. It may make an SDK in `scratch`."""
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
    """Return the build of the QAIRT whose libraries are in this folder, if there is one."""
    if folder is None:
        return None
    library = folder / _HTP_LIBRARY
    if not library.is_file() or not library.stat().st_size:
        return None
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return build_named_in(data)


def build_named_in(data: bytes | mmap.mmap) -> str | None:
    """Return the QAIRT build that these bytes name. A library names its build, and so do its contexts."""
    match = re.search(rb"v2\.\d+\.\d+\.\d{6,}", data)
    return match[0][1:].decode() if match else None


def other_build(build: str | None) -> str:
    """End a sentence about a file that `build` compiled, or return "" if that is the release in use."""
    build_in_use = build_in(libraries(None))
    if not build or not build_in_use or release_of(build) == release_of(build_in_use):
        return ""
    return f"was built with QAIRT {build}, and this is {build_in_use}. Build it again, or set QNN_SDK_ROOT"


def is_newer(build: str | None) -> bool:
    """Say whether `build` is a later release than the one in use. Call it only in the child."""
    build_in_use = build_in(libraries(None))
    return bool(build and build_in_use and release_of(build) > release_of(build_in_use))


def release_of(build: str) -> list[int]:
    """Return the first three numbers of a build or a version, in a form that can be compared."""
    return [int(number) for number in re.findall(r"\d+", build)[:3]]


def problem(wheel: Path | None) -> str | None:
    """Say which of QAIRT's libraries are missing and what to do, or return None if they are all there."""
    folder = libraries(wheel)
    if folder is None:
        return f"no QAIRT was found. Install {WHEEL}, which holds one, or set QNN_SDK_ROOT."
    missing = [name for name in reversed(_LIBRARY_NAMES) if not (folder / name).is_file()]
    if not missing:
        return None
    fix = "Point QNN_SDK_ROOT at a QAIRT SDK, or unset it." if user_sdk() else f"Reinstall {WHEEL}."
    return f"{folder} has no {' or '.join(missing)}. {fix}"


def load() -> None:
    """Load QNN's libraries, so that one which cannot load says why.

    Call it only in the child and after every import, since torch segfaults if it is imported later.
    """
    for name in _LIBRARY_NAMES:
        _open(name)


def system_library() -> ctypes.CDLL:
    """Load the library that reads context binaries. Call it only in the child."""
    return _open(_SYSTEM_LIBRARY)


def htp_library() -> ctypes.CDLL:
    """Load the library that holds HTP's compiler and simulator. Call it only in the child."""
    return _open(_HTP_LIBRARY)


def _open(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(os.environ["QNN_SDK_ROOT"], SDK_LIBRARIES, name)))
