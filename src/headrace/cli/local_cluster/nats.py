"""NATS servers of our own on loopback, clustered, each with its JetStream data in one folder."""

import json
import re
import shutil
import socket
import subprocess
import time
from pathlib import Path
from typing import Any, Final

from headrace.cli.local_cluster.ports import free_ports
from headrace.storage.errors import StoreError

_START_S_MAX: Final = 60


def find_program() -> str | None:
    return shutil.which("nats-server") or shutil.which("nats-server", path="/usr/sbin:/usr/local/sbin")


def can_sync(program: str) -> bool:
    """Whether it knows `sync_interval`."""
    text = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return tuple(map(int, re.findall(r"\d+", text)[:2])) >= (2, 10)


class LocalNats:
    """It keeps its ports and its data when it is started again."""

    def __init__(self, folder: Path, port: int, monitor_port: int, *, syncs: bool = True) -> None:
        program = find_program()
        if program is None:
            raise StoreError("nats-server is not installed; on Debian 13: apt install nats-server")
        if syncs and not can_sync(program):
            raise StoreError(
                f"{program} cannot sync before it answers; use NATS 2.10 or later, or say --allow-unsynced"
            )
        self.folder = folder
        self.port = port
        self.url = f"nats://127.0.0.1:{port}"
        self.monitor_url = f"http://127.0.0.1:{monitor_port}"
        self.process: subprocess.Popen[bytes] | None = None
        self.config: dict[str, Any] = {
            "server_name": folder.name,
            "listen": f"127.0.0.1:{port}",
            "http": f"127.0.0.1:{monitor_port}",
            "jetstream": {"store_dir": str(folder)} | ({"sync_interval": "always"} if syncs else {}),
        }
        self._program = program

    def start(self) -> None:
        """Returns once it accepts connections."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        log_path, config_path = self.folder / "nats.log", self.folder / "nats.json"
        config_path.write_text(json.dumps(self.config, indent=2, ensure_ascii=False), encoding="utf-8")
        command = [self._program, "--config", str(config_path)]
        with log_path.open("ab") as log:
            # In a session of its own, Ctrl-C reaches it only through us, after its clients have stopped.
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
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


def three_servers(folder: Path, ports: list[int] | None = None, *, syncs: bool = True) -> list[LocalNats]:
    """Not yet started. They take nine `ports`, by default any free ones."""
    ports = ports or free_ports(9)
    servers = [LocalNats(folder / f"nats-{n + 1}", ports[n], ports[3 + n], syncs=syncs) for n in range(3)]
    routes = [f"nats://127.0.0.1:{port}" for port in ports[6:]]
    for server, port in zip(servers, ports[6:], strict=True):
        server.config["cluster"] = {"name": "headrace", "listen": f"127.0.0.1:{port}", "routes": routes}
    return servers
