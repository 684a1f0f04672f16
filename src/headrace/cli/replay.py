"""`headrace replay`: its flags. The work is imported only when the command runs."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from headrace.cli.recordings.options import ReadOptions


def replay(
    file: Path,
    /,
    *,
    device: str,
    instance: str = "main",
    speed: Annotated[float | None, Parameter(validator=validators.Number(gt=0))] = None,
    mqtt: Annotated[str, Parameter(env_var="HEADRACE_MQTT")] = "127.0.0.1:1883",
    patience: Annotated[float, Parameter(validator=validators.Number(gte=0))] = 60,
    again: Annotated[bool, Parameter(negative="")] = False,
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    reading: Annotated[ReadOptions | None, Parameter(name="*", negative="", group="Reading the file")] = None,
) -> None:
    """Publish a CSV or JSON Lines recording as signal updates.

    Each reading counts once, even if the same file is replayed for the same device after a crash.

    Parameters
    ----------
    file
        The recording.
    device
        The device that the readings come from.
    instance
        The instance in the topic, ecv1/DEVICE/replay/INSTANCE/data/SIGNAL.
    speed
        1 for the recorded pace, or a multiple of it. Without it, as fast as the server confirms.
    mqtt
        The server: host:port, or mqtt[s]://user:password@host:port.
    patience
        Seconds to keep trying after the connection is lost.
    again
        Count the readings anew, although this file was replayed for this device before.
    dry_run
        Show how the file is read, and publish nothing.
    """
    from headrace.cli.playback import Playback

    playback = Playback(file, reading or ReadOptions())
    if dry_run:
        playback.preview()
    else:
        playback.publish(mqtt, device, instance, speed=speed, patience_s=patience, again=again)
