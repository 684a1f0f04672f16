import json
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.routes import Client
from tests.support.server import run_headrace, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", ["kepware", "lorawan", "shelly", "tasmota", "things-stack", "zigbee2mqtt"])
def test_the_examples_own_tests_pass(name):
    result = run_headrace("test", EXAMPLES / name / "tests.yaml")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("name", "twin", "reading", "change", "topic", "command"),
    [
        (
            "kepware",
            "urn:ngsi-ld:Machine:Line1.Mixer",
            ("Speed", 72.5),
            {"speedTarget": 90},
            "iotgateway/write",
            [{"id": "Line1.Mixer.Speed", "v": 90}],
        ),
        (
            "lorawan",
            "urn:ngsi-ld:Sensor:70b3d57ed0000001",
            ("temperature", 21.5),
            {"reportSeconds": 600},
            "application/greenhouse/device/70b3d57ed0000001/command/down",
            {"devEui": "70b3d57ed0000001", "confirmed": True, "fPort": 10, "data": "Alg="},
        ),
    ],
    ids=["kepware", "lorawan"],
)
def test_a_reading_goes_up_and_a_change_comes_down(start_server, name, twin, reading, change, topic, command):
    folder = EXAMPLES / name
    server = start_server((folder / "headrace.yaml").read_text() + f"defaults: {{scriptsDir: '{folder}'}}\n")
    subscription = (folder / "subscription.json").read_text().replace(":1883/", f":{server.mqtt_port}/")
    sample = yaml.safe_load((folder / "tests.yaml").read_text())["tests"][0]["input"][0]
    with Client(server.mqtt_port, topic) as device, httpx.Client(base_url=f"{server.url}/ngsi-ld/v1") as api:
        api.post("/subscriptions", json=json.loads(subscription)).raise_for_status()
        device.publish(sample["topic"], sample["payload"])
        entity = wait_until(lambda: api.get(f"/entities/{twin}").json().get(reading[0]))
        assert entity["value"] == reading[1]

        api.post(f"/entities/{twin}/attrs", json=change).raise_for_status()
        assert device.receive() == command
