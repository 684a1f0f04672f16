"""`headrace replay`: its flags. The work is imported only when the command runs."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from headrace.cli.exits import refuse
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
    replace: Annotated[bool, Parameter(negative="")] = False,
    url: Annotated[str | None, Parameter(env_var="HEADRACE_URL")] = None,
    dry_run: Annotated[bool, Parameter(negative="")] = False,
    reading: Annotated[ReadOptions | None, Parameter(name="*", negative="", group="Reading the file")] = None,
) -> None:
    """Publish a CSV or JSON Lines recording as signal updates.

    Each reading counts once, even if the file is replayed after a crash or after it has grown.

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
        Add all the readings, beside any that the server has for the same times.
    replace
        Put the readings in the place of those that the twin has for the same times.
    url
        The server's HTTP address, where it is not the one that the server names.
    dry_run
        Show how the file is read, and publish nothing.
    """
    from headrace.cli.playback import Playback, PlaybackTarget

    if again and replace:
        refuse("--again adds readings and --replace replaces them; pass only one")
    playback = Playback(file, reading or ReadOptions())
    if dry_run:
        playback.preview()
    else:
        destination = PlaybackTarget(mqtt, url, device, instance, patience)
        playback.publish(destination, "again" if again else "replace" if replace else "add", speed)
