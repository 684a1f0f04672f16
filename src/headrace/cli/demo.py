"""`headrace demo`: the main job, on a simulated plant that publishes over MQTT as a real one would."""

import asyncio
import itertools
import json
import os
import random
import shlex
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from headrace.cli.exits import refuse
from headrace.wires.addresses import OFF, local_address

if TYPE_CHECKING:
    from headrace.server.parts import Parts

_PAST_S = 600  # simulated at the start, so that there is a history to look at
_COMPONENT = "simulated"
_ARCHIVE = "archive"
_WEATHER_TOPIC = "yard/weather-1"  # no route takes it, so that the user can make one


def demo(
    *, mqtt: str | None = None, amqp: str | None = None, stomp: str | None = None, http: str | None = None
) -> None:
    """Run the server with a small simulated plant. Its data is deleted when it stops.

    Parameters
    ----------
    mqtt
        HOST:PORT. By default 127.0.0.1:1883.
    amqp
        HOST:PORT or off. By default 127.0.0.1:5672.
    stomp
        HOST:PORT or off. By default 127.0.0.1:61613.
    http
        HOST:PORT. By default 127.0.0.1:9090.
    """
    from headrace.cli.process import first_config, run_server
    from headrace.config.loading import load, settings_from_environment

    flags = {"mqtt": mqtt, "amqp": amqp, "stomp": stomp, "http": http}
    # Any other variable could name a real database, which the demo's routes and data must stay out of.
    usable = (*flags, "allow_anonymous")
    overrides = {key: value for key, value in settings_from_environment().items() if key in usable}
    overrides |= {key: value for key, value in flags.items() if value}
    if OFF in (overrides.get("mqtt"), overrides.get("http")):
        refuse("the demo needs MQTT and HTTP; give each a HOST:PORT")
    with tempfile.TemporaryDirectory(prefix="headrace-demo-") as data:
        load_config = partial(load, _config(), overrides | {"data": data})
        run_server(first_config(load_config), load_config, _simulate)


def _config() -> dict[str, Any]:
    window = {"aggregate": {"window": "10s", "time": "event", "fn": ["avg", "min", "max", "count"]}}
    hot = {"name": "too-hot", "signal": "temperature", "above": 80, "clearBelow": 75, "for": "5s"}
    hot["severity"] = "major"
    silent = {"name": "silent", "silentFor": "1m", "by": "identity.device"}

    def route(name: str, instance: str, *pipeline: object, **keys: object) -> dict[str, object]:
        return {
            "id": name,
            "subscribe": [f"ecv1/+/+/{instance}/data/#"],
            "pipeline": list(pipeline),
            **keys,
        }

    def twin(entity_type: str) -> dict[str, str]:
        return {"type": entity_type, "id": f"urn:ngsi-ld:{entity_type}:{{identity.device}}"}

    sink = {"type": "file", "dir": _ARCHIVE, "rollEverySecs": 60, "maxFiles": 1000}
    return {
        "device": "demo",
        "routes": [
            route(
                "pumps", "pump", {"alarm": hot}, {"alarm": silent}, target="twin", twin=twin("SimulatedPump")
            ),
            route("tanks", "tank", target="twin", twin=twin("SimulatedTank")),
            route("replays", "main", target="twin", twin=twin("Device")),
            route("windows", "+", window, target=f"stream:{_ARCHIVE}"),
        ],
        # The simulated past fills a batch and a file, so the archive does not begin with a minute's wait.
        "streams": [
            {"name": _ARCHIVE, "sink": sink | {"maxFileBytes": 10_000}, "batch": {"maxRecords": 500}}
        ],
    }


async def _simulate(parts: "Parts") -> None:
    from headrace.cli.numbered_updates import NumberedUpdates
    from headrace.cli.producer import Producer
    from headrace.cli.simulated_plant import PUMPS, TANK, SimulatedPlant
    from headrace.sources.signal_updates import timestamp
    from headrace.wires.mqtt.packets import Publish
    from headrace.wires.mqtt.remote import Remote

    now_s = int(time.time())
    plant = SimulatedPlant(random.Random(), now_s)
    host, port = parts.listeners.addresses["mqtt"]
    run = os.urandom(8).hex()
    instances = {TANK: "tank"} | dict.fromkeys(PUMPS, "pump")
    updates = {
        name: NumberedUpdates(name, _COMPONENT, kind, f"demo-{run}-{name}")
        for name, kind in instances.items()
    }
    await _locate(parts)
    async with Producer(Remote(host=host, port=port), 60, lambda _: None) as producer:
        for time_s in itertools.count(now_s - _PAST_S):
            await asyncio.sleep(min(max(time_s - time.time(), 0), 1))
            moment = timestamp(time_s * 10**6)
            for device, signal, value, quality in plant.step(time_s):
                await producer.send(updates[device].next(signal, value, moment, quality))
            if time_s >= now_s:
                await producer.send(Publish(_WEATHER_TOPIC, json.dumps(plant.weather(time_s)).encode(), 1))
            if time_s == now_s:
                await producer.flush()
                print(_guide(*parts.listeners.addresses["http"], parts.data_folder / _ARCHIVE), flush=True)


async def _locate(parts: "Parts") -> None:
    from headrace.access.principal import Principal
    from headrace.cli.simulated_plant import LOCATIONS, TANK
    from headrace.twins.calls import Call, Write
    from headrace.twins.model.expansion import expand_entity
    from headrace.twins.model.jsonld.context import CORE

    for device, coordinates in LOCATIONS.items():
        kind = "SimulatedTank" if device == TANK else "SimulatedPump"
        location = {"type": "GeoProperty", "value": {"type": "Point", "coordinates": list(coordinates)}}
        entity = expand_entity(
            {"id": f"urn:ngsi-ld:{kind}:{device}", "type": kind, "location": location}, CORE
        )
        call = Call("default", CORE, Principal("demo"), local=True)
        await parts.twins.local.write(call, Write("createEntity", entity["id"], entity))


def _guide(host: str, port: int, archive: Path) -> str:
    url = f"http://{local_address(host, port)}"
    api = f"{url}/ngsi-ld/v1"
    columns = ["device", "signalId", "windowStartMs", "aggAvg", "aggMax"]
    script = f"import sys, pyarrow.parquet as p; print(p.read_table(sys.argv[1], columns={columns}))"
    read_archive = shlex.join([sys.executable, "-c", script.replace("'", '"'), str(archive)])
    return f"""
A SIMULATED pumping station is running: three pumps and a tank. None of its readings is real.

  Readings  MQTT topics ecv1/+/{_COMPONENT}/#
  Twins     {api}/entities?type=SimulatedPump,SimulatedTank
  Archive   {archive} (ten-second windows, as Parquet)
  Console   {url}/ (no route takes {_WEATHER_TOPIC}: start one from it, under Broker)

Try these in another terminal.

  # The pumps as they are now
  curl '{api}/entities?type=SimulatedPump&format=simplified'

  # The tank's last ten levels
  curl '{api}/temporal/entities/urn:ngsi-ld:SimulatedTank:tank-1?attrs=level&lastN=10&format=temporalValues'

  # The archive
  {read_archive}

  # pump-2 overheats now, and again every six minutes
  {shlex.join([sys.executable, "-m", "headrace", "alarms", "--url", url])}

Ctrl-C stops the demo and deletes its data."""
