import pytest

from headrace.wires.http.messages import Request, Response
from headrace.wires.http.router import HttpRouter


@pytest.fixture
def router():
    router = HttpRouter()
    for method, pattern in [
        ("GET", "/"),
        ("GET", "/api/things/{id}"),
        ("DELETE", "/api/things/{key}"),
        ("GET", "/api/things/count"),
        ("GET", "/api/things/{id}/parts"),
        ("GET", "/files/{path...}"),
    ]:

        async def handler(request, pattern=pattern):
            return Response(200, pattern.encode())

        router.add(method, pattern, handler)
    router.render_errors("/api/", lambda request, error: Response(error.status, b"in the API's words"))
    return router


@pytest.mark.parametrize(
    ("method", "target", "pattern", "params"),
    [
        ("GET", "/", "/", {}),
        ("GET", "/api/things/count?x=1", "/api/things/count", {}),
        ("GET", "/api/things/count/parts", "/api/things/{id}/parts", {"id": "count"}),
        ("HEAD", "/api/things/a/", "/api/things/{id}", {"id": "a"}),
        ("DELETE", "/api/things/a+b", "/api/things/{key}", {"key": "a+b"}),
        ("GET", "/api/things/urn:a%2Fb%23c%2525", "/api/things/{id}", {"id": "urn:a/b#c%25"}),
        ("GET", "/files/a/b.js", "/files/{path...}", {"path": "a/b.js"}),
    ],
)
async def test_a_path_finds_its_pattern(router, method, target, pattern, params):
    request = Request(method, target)
    assert (await router.respond(request)).body.decode() == pattern
    assert request.params == params


async def test_a_wrong_method_lists_the_right_ones(router):
    answer = await router.respond(Request("PUT", "/api/things/a"))
    assert (answer.status, answer.headers, answer.body) == (
        405,
        {"Allow": "DELETE, GET, HEAD"},
        b"in the API's words",
    )


async def test_errors_outside_any_api_are_plain_problems(router):
    answer = await router.respond(Request("GET", "/other"))
    assert (answer.status, answer.headers["Content-Type"]) == (404, "application/problem+json")


def test_only_an_ampersand_separates_parameters():
    request = Request("GET", "/?q=a==1;b==%22x+y%2B%22&flag&a=1&a=2")
    assert request.query == {"q": 'a==1;b=="x y+"', "flag": "", "a": "2"}
    assert request.query_pairs()[-2:] == [("a", "1"), ("a", "2")]
