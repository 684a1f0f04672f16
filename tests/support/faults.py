"""A server whose disk or clock misbehaves, and a device that knows what was acknowledged."""

import json
import os
from datetime import UTC, datetime

import httpx

from tests.support.main_job import history

FIRST_SECOND = 1_700_000_000


def sabotaged(tmp_path, code):
    """An environment in which `code` runs in the server's process before the server does."""
    folder = tmp_path / "sabotage"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.environ.get("PYTHONPATH"))))}


class Device:
    """Reading number n has the value n, and is sent with the producer sequence n."""

    def __init__(self, server):
        self.server = server
        self.acknowledged = 0

    def send(self, count):
        """Returns whether all of the next `count` readings were acknowledged."""
        with httpx.Client(base_url=self.server.url, timeout=30) as client:
            for number in range(self.acknowledged, self.acknowledged + count):
                time = datetime.fromtimestamp(FIRST_SECOND + number, UTC).isoformat()
                reading = {
                    "header": {"name": "SouthboundSignalUpdate", "version": "1.0"},
                    "identity": {"hier": [{"level": "device", "value": "pump"}], "component": "test"},
                    "body": {
                        "signal": {"id": "n"},
                        "samples": [{"value": number, "quality": "GOOD", "sourceTs": time}],
                    },
                }
                headers = {"producer-id": "pump", "producer-seq": str(number)}
                try:
                    answer = client.post(
                        "/api/v1/publish/ecv1/pump/test/0/data/n",
                        content=json.dumps(reading),
                        headers=headers,
                    )
                except httpx.TransportError:
                    return False
                if answer.status_code != 200:
                    return False
                self.acknowledged += 1
        return True

    def kept(self):
        return [value for _, value in history(self.server, "pump").get("n", [])]
