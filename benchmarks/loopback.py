"""A stand-in for a device: OpenSSH's own server on the loopback address, and a Python with only the wheel.

The server and the client have keys and settings of their own, so nothing in ~/.ssh is read or written.
"""

import getpass
import os
import shutil
import socket
import subprocess
import sys
import time
import venv
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil
from packaging.requirements import Requirement

# Debian keeps sshd in a folder that is on the path of root alone.
SSHD = shutil.which("sshd", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
_WHEEL = "onnxruntime-qnn"
_START_SECONDS = 60


class LoopbackDevice:
    """Give `spec` to --device. It works from `start` until `kill`, and again after another `start`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # All that a session may write to. Both stay empty between pairs.
        self.home, self.temporary = folder / "home", folder / "tmp"
        self.home.mkdir(parents=True)
        self.temporary.mkdir()
        self.site_packages = _make_environment(folder / "env")
        self.python = folder / "env/bin/python"
        self.spec = f"ssh=board//ssh_config={folder / 'ssh_config'}//python={self.python}"
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._write_settings()
        self._server: subprocess.Popen[bytes] | None = None

    def _write_settings(self) -> None:
        folder = self.folder
        for key in ("host_key", "user_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "known_hosts").write_text(f"board {(folder / 'host_key.pub').read_text()}")
        (folder / "ssh_config").write_text(f"""\
HostName 127.0.0.1
Port {self._port}
User {getpass.getuser()}
HostKeyAlias board
IdentityFile {folder / "user_key"}
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile {folder / "known_hosts"}
GlobalKnownHostsFile /dev/null
UpdateHostKeys no
""")
        (folder / "sshd_config").write_text(f"""\
ListenAddress 127.0.0.1:{self._port}
HostKey {folder / "host_key"}
AuthorizedKeysFile {folder / "user_key.pub"}
PidFile none
PasswordAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
PermitUserRC no
StrictModes no
SetEnv HOME={self.home} TMPDIR={self.temporary}
""")

    def start(self) -> None:
        """Start the server, and wait until it listens."""
        assert SSHD, "sshd is not installed"
        if os.geteuid() == 0:
            # A server that root starts needs this empty folder, which only the system's service would make.
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        log = self.folder / "sshd.log"
        log.write_text("")
        self._server = subprocess.Popen([SSHD, "-D", "-f", self.folder / "sshd_config", "-E", log])
        deadline = time.monotonic() + _START_SECONDS
        while "Server listening" not in log.read_text():
            if self._server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"sshd did not start: {log.read_text()}")
            time.sleep(0.02)

    def processes(self) -> list[psutil.Process]:
        """Return the server's descendants, which are its connections and what runs in them."""
        return psutil.Process(self._server.pid).children(recursive=True) if self._server else []

    def kill(self) -> None:
        """Kill the server with its connections, and leave what runs in them to notice that."""
        if self._server is None:
            return
        connections = self.processes()
        self._server.kill()
        for process in connections:
            with suppress(psutil.Error):
                if process.name().startswith("sshd"):
                    process.kill()
        self._server.wait()
        self._server = None

    def leftovers(self) -> list[Path]:
        """Return every file that a session has made and not removed."""
        return [*self.home.iterdir(), *self.temporary.iterdir()]


def _make_environment(folder: Path) -> Path:
    """Make a virtual environment of links to the wheel and what it requires. Return its site-packages."""
    venv.create(folder, symlinks=True)
    site_packages = folder / f"lib/python3.{sys.version_info.minor}/site-packages"
    waiting = [_WHEEL]
    while waiting:
        distribution = metadata.distribution(waiting.pop())
        for name in {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}:
            with suppress(FileExistsError):
                (site_packages / name).symlink_to(str(distribution.locate_file(name)))
        for requirement in map(Requirement, distribution.requires or ()):
            if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                waiting.append(requirement.name)
    return site_packages
