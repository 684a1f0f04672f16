import re
import subprocess
import sys
from pathlib import Path

from tests.support.tenant import Tenant, done, prop

GUIDE = Path(__file__).parents[3] / "docs/moving-from-scorpio.md"


def test_the_guides_script_copies_entities_and_history(start_server):
    old, new = start_server({"twins": {"history": {"instancesPerPage": 2}}}), start_server()
    samples = [prop(second, observedAt=f"2024-01-01T00:00:0{second}Z") for second in range(5)]
    with Tenant(old.url) as source, Tenant(new.url) as target:
        target.headers["NGSILD-Tenant"] = source.name
        source.create("urn:x:a/b", ["Pump", "urn:x:Spare"], **{"urn:x:flow": samples[0]})
        for sample in samples[1:]:
            done(source.patch("/entities/urn:x:a%2Fb/attrs", json={"urn:x:flow": sample}))
        source.create("urn:x:plain", tags=["one"])
        script = re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
        command = [sys.executable, "-c", script, old.url, new.url, source.name]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.stdout == "2 entities\n", result.stderr
        assert target.get("/entities?type=*").json() == source.get("/entities?type=*").json()
        history = target.get("/temporal/entities/urn:x:a%2Fb").json()["urn:x:flow"]
        assert [instance["value"] for instance in history] == [0, 1, 2, 3, 4, 4]
