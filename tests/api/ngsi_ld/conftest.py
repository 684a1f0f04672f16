from tests.support.tenant import ngsi  # noqa: F401
