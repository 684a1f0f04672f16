"""A client of the management API that holds every answer to the API's own description."""

import re
from urllib.parse import quote

import httpx
import jsonschema

from tests.support.server import wait_until


def part(name):
    return quote(name, safe="")


class Manager:
    def __init__(self, server, **options):
        self.http = httpx.Client(base_url=f"{server.url}/api/v1", timeout=60, **options)
        self.spec = self.http.get("/openapi.json").json()

    def get(self, path, **params):
        return self._checked(self.http.get(path, params=params))

    def post(self, path, body=None, **params):
        return self._checked(self.http.post(path, json=body, params=params))

    def delete(self, path):
        assert self.http.delete(path).status_code == 204

    def items(self, path, **params):
        return self.get(path, **params)["items"]

    def refusal(self, method, path, body=None, **params):
        answer = self.http.request(method, path, json=body, params=params)
        return answer.status_code, answer.json()["detail"]

    def publish(self, topic, payload, **more):
        body = {"topic": topic, "payload": payload} | more
        return self.post("/messages", body)["outcome"]

    def _checked(self, answer):
        assert answer.is_success, answer.text
        path = answer.request.url.raw_path.decode().partition("?")[0]
        [described] = [each for name, each in self.spec["paths"].items() if _fits(name, path)]
        content = described[answer.request.method.lower()]["responses"][str(answer.status_code)]["content"]
        schema = content["application/json"]["schema"] | {"components": self.spec["components"]}
        jsonschema.Draft202012Validator(schema).validate(answer.json())
        return answer.json()


def _fits(pattern, path):
    return re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", pattern), path)


class Tracing:
    def __init__(self, api, **selection):
        self._api = api
        self._path = f"/traces/{api.post('/traces', selection)['id']}"
        self._next = 0
        self.steps = []
        self.missed = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._api.delete(self._path)

    def read(self):
        answer = self._api.get(self._path, after=self._next)
        self._next, self.missed = answer["next"], answer["missed"]
        self.steps += answer["items"]
        return self.steps

    def journeys(self, until=None):
        """The places and outcomes of each message, once a step has the outcome `until`."""
        wait_until(lambda: self.read() is not None and until in [None, *(s["outcome"] for s in self.steps)])
        found = {}
        for step in self.steps:
            found.setdefault(step["message"], []).append(f"{step['place']}: {step['outcome']}")
        return list(found.values())

    def detail(self, outcome):
        return next(step["detail"] for step in self.steps if step["outcome"] == outcome)
