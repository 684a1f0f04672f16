import json

import pytest

from tests.support.server import shared
from tests.support.tenant import Tenant, done, link, refused

CONTEXT_URLS = (
    "https://raw.githubusercontent.com/smart-data-models/dataModel.{}/master/context.jsonld",
    "https://smart-data-models.github.io/dataModel.{}/context.jsonld",
)
# One has an id that is no URI, and the other a latitude of 168 degrees.
INVALID = {"WeatherAlert/example.jsonld": "id", "AnprFlowObserved/example.jsonld": "location"}


@pytest.fixture(scope="module")
def models():
    return shared("data/ngsi-ld/smart-data-models")


@pytest.fixture(scope="module")
def server(start_module_server, models):
    files = models.glob("*/context.jsonld")
    preload = {url.format(file.parent.name): str(file) for file in files for url in CONTEXT_URLS}
    return start_module_server({"twins": {"contexts": {"preload": preload}}})


@pytest.mark.parametrize(
    ("name", "form"), [("example-normalized.jsonld", "normalized"), ("example.jsonld", "simplified")]
)
def test_every_example_comes_back_as_it_was_sent(server, models, name, form):
    files = sorted(models.glob(f"*/*/{name}"))
    assert len(files) == 25
    for file in files:
        with Tenant(server.url) as ngsi:
            response = ngsi.post(
                "/entities", content=file.read_bytes(), headers={"Content-Type": "application/ld+json"}
            )
            if fault := INVALID.get(f"{file.parent.name}/{name}"):
                refused(response, naming=fault)
                continue
            sent = json.loads(file.read_bytes())
            del sent["@context"]
            context = link(CONTEXT_URLS[0].format(file.parent.parent.name))
            location = done(response, 201).headers["Location"]
            answer = ngsi.get(server.url + location, params={"format": form}, headers=context).json()
            assert answer == sent, file
