"""Where QAIRT is, what is installed, and what is wrong with it. Loads none of it."""

import mmap
import os
import platform
import re
from collections.abc import Iterable
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import Any

from suite.errors import ToolchainError

PACKAGES = (
    "executorch", "torch", "torchvision", "torchao", "onnxruntime-qnn", "onnxruntime", "onnx", "onnxscript",
)  # fmt: skip
SDK_LIBRARIES = Path("lib/x86_64-linux-clang")
# The QAIRT that each ExecuTorch release was seen to work with. Others fail at device creation.
QAIRT_FOR_EXECUTORCH = {"1.6": ("2.51", "2.7.0"), "1.5": ("2.49", "2.5.0")}
INSTALL = "Run `make setup` in a clone, or `pip install -c constraints.txt .`"


def user_sdk() -> Path | None:
    root = os.environ.get("QNN_SDK_ROOT")
    return Path(root).absolute() if root else None


def qairt_libraries() -> Path | None:
    """The folder of libQnnHtp.so: the user's SDK if one is set, else the onnxruntime-qnn wheel."""
    if sdk := user_sdk():
        return sdk / SDK_LIBRARIES
    return _wheel_libraries()


def _wheel_libraries() -> Path | None:
    spec = util.find_spec("onnxruntime_qnn")
    return Path(spec.origin).parent if spec and spec.origin else None


def child_environment(scratch: Path) -> dict[str, str]:
    """The environment of a process that runs pairs."""
    sdk = user_sdk()
    if sdk is None:
        # With QNN_SDK_ROOT unset, ExecuTorch downloads an SDK. The wheel's libraries stand in for one.
        sdk = scratch / "qairt"
        (sdk / SDK_LIBRARIES).parent.mkdir(parents=True)
        if libraries := qairt_libraries():
            (sdk / SDK_LIBRARIES).symlink_to(libraries)
    inherited = os.environ.get("LD_LIBRARY_PATH")
    return {
        **os.environ,
        "QNN_SDK_ROOT": str(sdk),
        # QNN's libraries are opened by bare name.
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(sdk / SDK_LIBRARIES), inherited])),
        "ORT_DISABLE_TELEMETRY": "1",
        # One thread makes a fork safe, and a reference the same on any number of cores.
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONHASHSEED": "0",
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "TMPDIR": str(scratch),
    }


@cache
def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def qairt_build() -> str | None:
    return _build_in(qairt_libraries())


def _build_in(folder: Path | None) -> str | None:
    library = folder and folder / "libQnnHtp.so"
    if not library or not library.is_file() or not library.stat().st_size:
        return None
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        found = re.search(rb"v2\.\d+\.\d+\.\d{6,}", data)
        return found[0][1:].decode() if found else None


def environment() -> dict[str, Any]:
    """What a run records of its machine and toolchain."""
    sdk = user_sdk()
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "packages": {name: version(name) for name in ("lowercheck", *PACKAGES) if version(name)},
        "qairt": qairt_build(),
        "qairt_from": "QNN_SDK_ROOT" if sdk else "onnxruntime-qnn",
        # With it, ExecuTorch's quantizer validates constraints, and so refuses more. A run asks a child.
        "backend_opinfo": False,
        "python": platform.python_version(),
        "os": platform.platform(),
        "cpu": cpu[1] if cpu else platform.machine(),
    }


def platform_problem() -> str | None:
    libc, libc_version = platform.libc_ver()
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        found = f"{platform.system()} {platform.machine()}"
    elif libc != "glibc" or tuple(map(int, libc_version.split(".")[:2])) < (2, 35):
        found = f"{libc or 'a libc other than glibc'} {libc_version}".strip()
    else:
        return None
    return (
        f"the HTP simulator needs Linux x86-64 with glibc 2.35 or newer, and this is {found}. "
        "Use Ubuntu 22.04 or Debian 12 or newer, in a container if need be."
    )


def package_problem(package: str) -> str | None:
    if util.find_spec(package.replace("-", "_")):
        return None
    return f"the package {package} is not installed. {INSTALL}"


def qairt_problem() -> str | None:
    libraries = qairt_libraries()
    if libraries is None:
        return "no QAIRT was found. Install onnxruntime-qnn, which holds one, or set QNN_SDK_ROOT."
    missing = [name for name in ("libQnnHtp.so", "libQnnSystem.so") if not (libraries / name).is_file()]
    if not missing:
        return None
    fix = "Point QNN_SDK_ROOT at a QAIRT SDK, or unset it." if user_sdk() else "Reinstall onnxruntime-qnn."
    return f"{libraries} has no {' or '.join(missing)}. {fix}"


def mismatch_advice(framework: str) -> str | None:
    """What to do, where the framework's release is known to want another QAIRT. A source build may not."""
    qairt = qairt_build() or "unknown"
    if framework == "onnxruntime":
        if (wheel_build := _build_in(_wheel_libraries())) in (None, qairt):
            return None
        return f"onnxruntime-qnn needs QAIRT {wheel_build}, and QNN_SDK_ROOT has {qairt}. Unset or change it."
    release = ".".join((version("executorch") or "").split(".")[:2])
    if release not in QAIRT_FOR_EXECUTORCH or qairt.startswith(QAIRT_FOR_EXECUTORCH[release][0] + "."):
        return None
    wanted, wheel = QAIRT_FOR_EXECUTORCH[release]
    return (
        f"ExecuTorch and QAIRT do not match: ExecuTorch {release} needs QAIRT {wanted}, and this is {qairt}. "
        f"Install onnxruntime-qnn=={wheel} and unset QNN_SDK_ROOT, or point it at that QAIRT."
    )


def require(packages: Iterable[str], qairt: bool) -> None:
    """Stop at once where something is plainly missing."""
    problems = [platform_problem(), *map(package_problem, packages), qairt_problem() if qairt else None]
    if problem := next(filter(None, problems), None):
        raise ToolchainError(problem)
