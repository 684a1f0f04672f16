"""Clients of a server that has users, each with the password `pw`."""

import httpx
import pika

from tests.support.amqp import amqp_channel
from tests.support.plain_mqtt import PlainMqtt
from tests.support.server import run_headrace
from tests.support.stomp import stomp_client

DEVICE_ROLE = {  # as in docs/security.md
    "name": "device",
    "clientIds": ["{user}"],
    "permissions": [
        {"allow": ["write"], "topics": ["ecv1/{user}/+/+/data/#"]},
        {"allow": ["read"], "topics": ["ecv1/{user}/+/cmd/#"]},
    ],
}


def users(**roles):
    """`pump_7="device"` is the user `pump-7`."""
    return [
        {"name": name.replace("_", "-"), "password": "pw", "roles": [role]} for name, role in roles.items()
    ]


def mqtt_as(server, user, client_id=None, namespace=None, **options):
    name = f"{namespace}:{user}" if namespace else user
    return PlainMqtt(server.mqtt_port, name, "pw", user if client_id is None else client_id, **options)


def amqp_as(server, user, **parameters):
    return amqp_channel(server.amqp_port, credentials=pika.PlainCredentials(user, "pw"), **parameters)


def stomp_as(server, user):
    return stomp_client(server.stomp_port, login=user, passcode="pw")


def http_as(server, user, method, path, body=None, headers=None, **params):
    """A path that starts with neither root is the management API's."""
    url = server.url + (path if path.startswith(("/ngsi-ld/", "/metrics")) else f"/api/v1{path}")
    return httpx.request(method, url, json=body, headers=headers, params=params or None, auth=(user, "pw"))


def command_as(server, user, *arguments):
    login = {"HEADRACE_URL": server.url, "HEADRACE_USER": user, "HEADRACE_PASSWORD": "pw"}
    return run_headrace(*arguments, env=login)


def stamp(producer, sequence):
    return [("x-producer-id", producer), ("x-producer-seq", str(sequence))]
