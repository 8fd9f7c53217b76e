"""Run by `make` before it installs 6 GB. It must parse on an old Python, to say that it is too old."""

import importlib.util
import platform
import sys

libc, version = platform.libc_ver()
if sys.version_info < (3, 11):  # noqa: UP036
    in_use = platform.python_version()
    sys.exit("lowercheck needs Python 3.11 or newer, not " + in_use + ". Try `make PYTHON3=python3.11`.")
if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
    sys.exit("The HTP simulator needs Linux x86-64, not " + platform.platform() + ". Use a container or VM.")
if libc != "glibc" or [int(part) for part in version.split(".")[:2]] < [2, 35]:
    sys.exit("The toolchain needs glibc 2.35 or newer. Use Ubuntu 22.04 or Debian 12, or newer.")
if not importlib.util.find_spec("ensurepip"):
    sys.exit("This Python cannot make a virtual environment. On Debian or Ubuntu: apt install python3-venv")
