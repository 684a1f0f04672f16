"""NATS servers of our own on loopback, clustered, each with its JetStream data in one folder."""

import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Final

from headrace.cli.local_cluster.ports import free_ports
from headrace.storage.errors import StoreError

_START_S_MAX: Final = 60


def find_program() -> str | None:
    return shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin:/usr/local/sbin")


class LocalNats:
    """It keeps its ports and its data when it is started again."""

    def __init__(self, folder: Path, port: int, route_port: int, all_route_ports: list[int]) -> None:
        program = find_program()
        if program is None:
            raise StoreError("nats-server is not installed; on Debian: apt install nats-server")
        self.folder = folder
        self.port = port
        self.url = f"nats://127.0.0.1:{port}"
        self.process: subprocess.Popen[bytes] | None = None
        routes = ",".join(f"nats://127.0.0.1:{each}" for each in all_route_ports)
        self._command = [program, "--addr", "127.0.0.1", "--port", str(port), "--name", folder.name]
        self._command += ["--jetstream", "--store_dir", str(folder), "--cluster_name", "headrace"]
        self._command += ["--cluster", f"nats://127.0.0.1:{route_port}", "--routes", routes]

    def start(self) -> None:
        """Returns once it accepts connections."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        log_path = self.folder / "nats.log"
        with log_path.open("ab") as log:
            # In a session of its own, Ctrl-C reaches it only through us, after its clients have stopped.
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, start_new_session=True)
        deadline = time.monotonic() + _START_S_MAX
        while not self._is_listening():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                last_lines = log_path.read_text(errors="replace").splitlines()[-5:]
                raise StoreError("\n".join(["nats-server did not start:", *last_lines]))
            time.sleep(0.02)

    def stop(self) -> None:
        if self.process is not None:
            self.process.terminate()
            try:
                self.process.wait(_START_S_MAX)
            except subprocess.TimeoutExpired:
                self.kill()

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def three_servers(folder: Path, ports: list[int] | None = None) -> list[LocalNats]:
    """Not yet started. They take six `ports`, by default any free ones."""
    ports = ports or free_ports(6)
    return [LocalNats(folder / f"nats-{n + 1}", ports[n], ports[3 + n], ports[3:]) for n in range(3)]
