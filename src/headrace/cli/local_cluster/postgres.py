"""A PostgreSQL server of our own on loopback, with its data in one folder."""

import contextlib
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import time
from pathlib import Path
from typing import Any, Final

from headrace.cli.local_cluster.ports import free_ports
from headrace.storage.errors import StoreError

_USER: Final = "headrace"
_START_S_MAX: Final = 90
_INSTALLED: Final = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
)


def find_programs() -> Path | None:
    """The folder of `postgres` and `initdb`: from PATH, or else the newest that a package installed."""
    on_path = [Path(found).resolve().parent] if (found := shutil.which("postgres")) else []
    installed = [folder for pattern in _INSTALLED for folder in Path("/").glob(pattern)]
    installed.sort(key=lambda folder: (len(str(folder)), folder), reverse=True)
    return next((folder for folder in on_path + installed if (folder / "initdb").exists()), None)


class LocalPostgres:
    """It keeps its port and its data when it is started again.

    PostgreSQL refuses to run as root, so for root it runs as `postgres` or `nobody`, who must be able
    to reach `folder`.
    """

    def __init__(self, folder: Path, port: int = 0, settings: dict[str, str] | None = None) -> None:
        programs = find_programs()
        if programs is None:
            raise StoreError("PostgreSQL is not installed; on Debian: apt install postgresql")
        self.folder = folder.absolute()
        self.port = port or free_ports(1)[0]
        self.log_path = self.folder / "postgres.log"
        self.process: subprocess.Popen[bytes] | None = None
        self._programs = programs
        self._data = self.folder / "data"
        self._password_path = self.folder / "password"
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""} | (settings or {})
        self._account = _unprivileged_account()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{_USER}:{self._password_path.read_text()}@127.0.0.1:{self.port}/{database}"

    def start(self) -> None:
        """Returns once it accepts connections."""
        if not (self._data / "PG_VERSION").exists():
            self._initialize()
        command = [str(self._programs / "postgres"), "-D", str(self._data), "-p", str(self.port)]
        command += [f"--{name}={value}" for name, value in self._settings.items()]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._as_its_user())
        deadline = time.monotonic() + _START_S_MAX
        while not self._is_ready(self.process.pid):
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                last_lines = self.log_path.read_text(errors="replace").splitlines()[-5:]
                raise StoreError("\n".join(["PostgreSQL did not start:", *last_lines]))
            time.sleep(0.02)

    def stop(self) -> None:
        """A clean stop, which cuts its clients off."""
        self._end(signal.SIGINT)

    def kill(self) -> None:
        """A crash: all its processes end at once, and the next start recovers from the log."""
        self._end(signal.SIGQUIT)

    def _end(self, how: signal.Signals) -> None:
        if self.process is not None:
            self.process.send_signal(how)
            try:
                self.process.wait(_START_S_MAX)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()

    def _initialize(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._password_path.touch(0o600)
        self._password_path.write_text(secrets.token_hex(16))
        if self._account is not None:
            for path in (self.folder, self._password_path):
                os.chown(path, self._account.pw_uid, self._account.pw_gid)
        command = [str(self._programs / "initdb"), "-D", str(self._data), "-U", _USER, "-E", "UTF8"]
        command += [
            "--locale=C",
            "--auth=scram-sha-256",
            f"--pwfile={self._password_path}",
            "--data-checksums",
        ]
        if self._settings.get("fsync") == "off":
            command.append("--no-sync")
        done = subprocess.run(command, capture_output=True, text=True, **self._as_its_user())
        if done.returncode:
            user = "" if self._account is None else f" as the user {self._account.pw_name}"
            raise StoreError(f"initdb failed{user}: {done.stderr.strip()}")

    def _as_its_user(self) -> dict[str, Any]:
        # In a session of its own, Ctrl-C reaches it only through us, after its clients have stopped.
        options: dict[str, Any] = {"cwd": "/", "stdin": subprocess.DEVNULL, "start_new_session": True}
        if self._account is not None:
            options |= {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}
        return options

    def _is_ready(self, pid: int) -> bool:
        with contextlib.suppress(FileNotFoundError):
            lines = (self._data / "postmaster.pid").read_text().splitlines()
            return lines[:1] == [str(pid)] and lines[-1].strip() == "ready"
        return False


def _unprivileged_account() -> pwd.struct_passwd | None:
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")
