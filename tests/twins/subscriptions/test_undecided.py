"""A change on which a subscription's conditions cannot be tried is kept."""

from urllib.parse import quote

from tests.support.endpoint import Endpoint, subscribe
from tests.support.management import Manager
from tests.support.tenant import Tenant


def test_a_change_past_the_limit_is_a_dead_letter_that_outlasts_a_crash(start_server):
    server, line = start_server({}), [[number % 2, number / 2000] for number in range(2000)]
    crossing = {"type": "LineString", "coordinates": [point[::-1] for point in line]}
    with Endpoint() as subscriber, Tenant(server.url) as ngsi:
        geo = {"georel": "intersects", "geometry": "LineString", "coordinates": line}
        name = subscribe(ngsi, subscriber.url, geoQ=geo).rpartition("/")[2]
        ngsi.create(location={"type": "GeoProperty", "value": crossing})
        api = Manager(server.crash_and_restart())
        path = f"/twins/subscriptions/{quote(name)}"
        [letter] = api.http.get(f"{path}/dead-letters", params={"namespace": ngsi.name}).json()["items"]
        assert "pairs of edges may cross" in str(letter)
        api.http.post(f"{path}/redrive", params={"namespace": ngsi.name}).raise_for_status()
        assert subscriber.entity()["location"]["value"] == crossing
