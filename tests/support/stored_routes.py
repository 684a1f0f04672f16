"""Routes and sources that are kept in the store, as a client of the API sees them."""

import httpx

from tests.support.server import wait_until


class Stored:
    def __init__(self, server, area="routes", user=None, namespace=None):
        self.http = httpx.Client(
            base_url=f"{server.url}/api/v1/{area}",
            auth=user and (user, "pw"),
            params={"namespace": namespace} if namespace else None,
        )
        self._name_key = "id" if area == "routes" else "name"

    def put(self, config, version=None, **more):
        body = {"config": config, "version": version} | more
        return self.http.put(f"/{config[self._name_key]}/definition", json=body)

    def save(self, config, version=None, **more):
        answer = self.put(config, version, **more)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def refusal(self, config, version=None):
        answer = self.put(config, version)
        return answer.status_code, answer.json().get("detail")

    def get(self, path=""):
        return self.http.get(path).raise_for_status().json()

    def rows(self):
        return {row[self._name_key]: row for row in self.get()["items"]}

    def draft(self, **body):
        return self.http.post("/-/draft/try", json=body).raise_for_status().json()

    def suggest(self, **body):
        return self.http.post("/-/suggest", json=body).raise_for_status().json()["config"]


def relay(name, *stages, **more):
    """From `NAME/in` to `NAME/out`."""
    route = {"id": name, "subscribe": [f"{name}/in"], "pipeline": list(stages), "target": "local"}
    return route | {"publish": {"topic": f"{name}/out"}} | more


def stamped(mark):
    return {"project": {"set": {"mark": mark}}}


def twin_value(server, entity, attribute):
    def read():
        return httpx.get(f"{server.url}/ngsi-ld/v1/entities/{entity}").json().get(attribute)

    return wait_until(read, 60, f"{attribute} of {entity}")["value"]
