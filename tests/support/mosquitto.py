"""A real Mosquitto on a free loopback port."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Self

import pytest

from tests.support.ports import reserve_port


def program(name: str) -> str:
    """The path of one of Mosquitto's programs. Skips the test where it is not installed."""
    path = shutil.which(name, path=os.environ.get("PATH", "") + os.pathsep + "/usr/sbin")
    if path is None:
        pytest.skip(f"{name} is not installed")
    return path


class Mosquitto:
    """`with Mosquitto(tmp_path) as broker:`. It keeps its port and its sessions over `stop` and `start`."""

    def __init__(self, folder: Path, settings: str = "allow_anonymous true") -> None:
        self.port: int = reserve_port()
        self._program = program("mosquitto")
        self._log = folder / f"mosquitto-{self.port}.log"
        self._config = folder / f"mosquitto-{self.port}.conf"
        self._config.write_text(
            # Started by root, it would otherwise become a user who cannot read the folder.
            ("user root\n" if os.geteuid() == 0 else "")
            + f"persistence true\npersistence_location {folder}/\npersistence_file mosquitto-{self.port}.db\n"
            + f"max_queued_messages 100000\nlistener {self.port} 127.0.0.1\n{settings}\n"
        )
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen([self._program, "-c", self._config], stdout=log, stderr=log)
        while self._process.poll() is None:
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return
            except ConnectionRefusedError:
                time.sleep(0.01)
        raise RuntimeError(f"Mosquitto did not start:\n{self._log.read_text()}")

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.wait()
            self._process = None
