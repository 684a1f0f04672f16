"""Start a peer broker on loopback for the length of a `with` block.

    with peers.mosquitto(22101, persistence=True) as proc: ...
    with peers.rabbitmq(22110, 22111, 22112) as proc: ...   # guest/guest, vhost "/"
    with peers.nats(22120, 22121) as proc: ...              # JetStream on

Each yields the broker's own subprocess.Popen (proc.pid is the real server, so
/proc/<pid> gives its memory and CPU), with two additions: proc.workdir and
proc.log. On exit the process is stopped by pid and the temp dir is removed.
Pass workdir= to keep the data, e.g. to kill a broker and start it again.

Needs the Debian packages mosquitto, rabbitmq-server and nats-server. Standard
library only; works as root or as an ordinary user.
"""

import contextlib
import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

HOST = "127.0.0.1"

# (what to send, what the reply holds once the listener really serves)
_MQTT = (b"\x10\x11\x00\x04MQTT\x04\x02\x00\x05\x00\x05ready", b"\x20\x02\x00\x00")
_AMQP = (b"AMQP\x00\x00\x09\x01", b"\x00\x0a\x00\x0a")
_STOMP = (b"CONNECT\naccept-version:1.2\nhost:/\nlogin:guest\npasscode:guest\n\n\x00", b"CONNECTED")
_NATS = (b"", b"INFO")


def _find(name, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ.get("PATH", ""), "/usr/sbin"])
    found = shutil.which(name, path=path)
    if not found:
        raise FileNotFoundError(f"{name} is not installed")
    return found


def _is_free(port):
    with socket.socket() as s:
        s.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            s.bind((HOST, port))
        except OSError:
            return False
    return True


def _next_free(after):
    for port in range(after + 1, after + 50):
        if _is_free(port):
            return port
    raise RuntimeError(f"no free port just above {after}")


def _answers(port, send, expect):
    try:
        with socket.create_connection((HOST, port), timeout=2) as s:
            s.sendall(send)
            seen = b""
            while expect not in seen:
                chunk = s.recv(4096)
                if not chunk:
                    return False
                seen += chunk
            return True
    except OSError:
        return False


@contextlib.contextmanager
def _folder(name, workdir):
    if workdir:
        Path(workdir).mkdir(parents=True, exist_ok=True)
        yield Path(workdir).resolve()
    else:
        with tempfile.TemporaryDirectory(prefix=f"peer-{name}-", ignore_cleanup_errors=True) as d:
            yield Path(d)


@contextlib.contextmanager
def _run(argv, folder, probes, env=None, timeout=90):
    """Run argv until the block ends. probes maps port -> (send, expect)."""
    for port in probes:
        if not _is_free(port):  # never mistake somebody else's server for ours
            raise RuntimeError(f"port {port} is already in use")
    log = folder / f"{Path(argv[0]).name}.log"
    with open(log, "ab") as out:
        proc = subprocess.Popen(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
    proc.workdir, proc.log = folder, log
    try:
        deadline = time.monotonic() + timeout
        for port, probe in probes.items():
            while not _answers(port, *probe):
                if proc.poll() is not None or time.monotonic() > deadline:
                    tail = log.read_text(errors="replace")[-2000:]
                    raise RuntimeError(f"{argv[0]} is not serving port {port}:\n{tail}")
                time.sleep(0.02)
        yield proc
    finally:
        proc.terminate()
        try:
            proc.wait(20)
        except subprocess.TimeoutExpired:
            proc.kill()
            proc.wait()


@contextlib.contextmanager
def mosquitto(port, persistence=False, *, config="", workdir=None, binary=None):
    """Anonymous MQTT listener. `config` is appended to mosquitto.conf.

    Mosquitto's defaults hold: it queues at most 1000 messages per client
    (config="max_queued_messages 0" lifts that), and persistence=True writes a
    snapshot every 30 minutes and at a clean stop, not before each PUBACK.
    """
    with _folder("mosquitto", workdir) as d:
        lines = [f"listener {port} {HOST}", "allow_anonymous true", "log_dest stderr"]
        if os.geteuid() == 0:  # else it drops to a user who cannot write to d
            lines.append(f"user {getpass.getuser()}")
        if persistence:
            lines += ["persistence true", f"persistence_location {d}/"]
        (d / "mosquitto.conf").write_text("\n".join([*lines, config, ""]))
        with _run([binary or _find("mosquitto"), "-c", str(d / "mosquitto.conf")], d, {port: _MQTT}) as proc:
            yield proc


@contextlib.contextmanager
def rabbitmq(
    amqp_port, mqtt_port, stomp_port, *, config="", workdir=None, prefix=None, epmd_port=None, dist_port=None
):
    """One node with the MQTT and STOMP plugins. `config` is appended to rabbitmq.conf.

    It needs two more loopback ports, for its own epmd and for Erlang
    distribution: by default the first two free ones above the three given.
    `prefix` picks another build, such as a conda-forge environment.
    """
    folders = [Path(prefix, "lib/rabbitmq/sbin"), Path(prefix, "bin")] if prefix else []
    # Debian's /usr/sbin wrapper switches user, so call the script behind it.
    server = _find("rabbitmq-server", *folders, "/usr/lib/rabbitmq/bin")
    epmd_port = epmd_port or _next_free(max(amqp_port, mqtt_port, stomp_port))
    dist_port = dist_port or _next_free(epmd_port)
    with _folder("rabbitmq", workdir) as d:
        (d / "rabbitmq.conf").write_text(
            f"listeners.tcp.1 = {HOST}:{amqp_port}\n"
            f"mqtt.listeners.tcp.1 = {HOST}:{mqtt_port}\n"
            f"stomp.listeners.tcp.1 = {HOST}:{stomp_port}\n"
            f"{config}\n"
        )
        (d / "enabled_plugins").write_text("[rabbitmq_mqtt,rabbitmq_stomp].\n")
        (d / "rabbitmq-env.conf").write_text("")
        env = {
            "PATH": os.pathsep.join([*map(str, folders), os.environ.get("PATH", os.defpath)]),
            "HOME": str(d),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
            f" -kernel inet_dist_listen_min {dist_port} -kernel inet_dist_listen_max {dist_port}",
            "RABBITMQ_NODENAME": f"peer{amqp_port}@localhost",
            "RABBITMQ_DIST_PORT": str(dist_port),
            "RABBITMQ_CONF_ENV_FILE": str(d / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(d / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(d / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(d / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(d / "data"),
            "RABBITMQ_LOG_BASE": str(d / "log"),
            "RABBITMQ_LOGS": "-",
            # Makes the start script exec the VM rather than fork it, so proc.pid is the broker.
            "RUNNING_UNDER_SYSTEMD": "true",
        }
        epmd = [_find("epmd", *folders), "-address", HOST, "-port", str(epmd_port)]
        names = (b"\x00\x01n", epmd_port.to_bytes(4, "big"))
        probes = {amqp_port: _AMQP, mqtt_port: _MQTT, stomp_port: _STOMP}
        with _run(epmd, d, {epmd_port: names}, env), _run([server], d, probes, env) as proc:
            yield proc


@contextlib.contextmanager
def nats(port, mqtt_port, *, config="", workdir=None):
    """NATS with JetStream on disk and its MQTT 3.1.1 listener (QoS 0 and 1 in Debian's 2.9)."""
    with _folder("nats", workdir) as d:
        (d / "nats.conf").write_text(
            f'server_name: peer{port}\nlisten: "{HOST}:{port}"\n'
            f'jetstream {{ store_dir: "{d}/data" }}\n'
            f'mqtt {{ listen: "{HOST}:{mqtt_port}" }}\n{config}\n'
        )
        with _run(
            [_find("nats-server"), "-c", str(d / "nats.conf")], d, {port: _NATS, mqtt_port: _MQTT}
        ) as proc:
            yield proc


@contextlib.contextmanager
def influxdb(port, *, workdir=None):
    """InfluxDB 1.x. Its files are in proc.workdir / "data" once it has been idle for a few seconds."""
    with _folder("influxdb", workdir) as d:
        (d / "influxdb.conf").write_text(
            "reporting-disabled = true\nreporting-enabled = false\n"
            f'bind-address = "{HOST}:{_next_free(port)}"\n'
            f'[meta]\ndir = "{d}/meta"\n'
            f'[data]\ndir = "{d}/data"\nwal-dir = "{d}/wal"\nquery-log-enabled = false\n'
            'cache-snapshot-write-cold-duration = "3s"\ncompact-full-write-cold-duration = "5s"\n'
            "[monitor]\nstore-enabled = false\n"
            f'[http]\nbind-address = "{HOST}:{port}"\nlog-enabled = false\n'
        )
        command = [_find("influxd"), "run", "-config", str(d / "influxdb.conf")]
        with _run(command, d, {port: (b"GET /ping HTTP/1.0\r\n\r\n", b" 204 ")}) as proc:
            yield proc


@contextlib.contextmanager
def victoria_metrics(port, *, workdir=None):
    """With its cache of answers off. It rounds values to about 12 digits, and keeps milliseconds."""
    with _folder("victoria-metrics", workdir) as d:
        command = [_find("victoria-metrics"), f"-httpListenAddr={HOST}:{port}", f"-storageDataPath={d}/data"]
        command += ["-retentionPeriod=100y", "-search.disableCache"]
        with _run(command, d, {port: (b"GET /health HTTP/1.0\r\n\r\n", b"OK")}) as proc:
            yield proc
