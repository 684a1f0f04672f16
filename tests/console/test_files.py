import re
from importlib.resources import files
from pathlib import Path

import httpx

STATIC = Path(str(files("headrace.api.console"))) / "static"


def test_the_page_may_load_nothing_from_elsewhere_and_run_nothing_inline(server):
    answer = httpx.get(server.url)
    policy = dict(rule.split(" ", 1) for rule in answer.headers["Content-Security-Policy"].split("; "))
    assert answer.headers["Content-Type"] == "text/html; charset=utf-8"
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'"}


def test_a_file_is_compressed_and_is_not_sent_twice(server):
    url = f"{server.url}/console/main.js"
    first = httpx.get(url)
    assert (first.headers["Content-Encoding"], first.content) == ("gzip", (STATIC / "main.js").read_bytes())
    assert httpx.get(url, headers={"If-None-Match": first.headers["ETag"]}).status_code == 304
    assert "Content-Encoding" not in httpx.get(url, headers={"Accept-Encoding": "identity"}).headers


def test_only_the_consoles_own_files_are_served(server):
    for name in ("..%2Ffiles.py", "lib", "lib%2F..%2Fmain.js", "%00", "absent.js"):
        assert httpx.get(f"{server.url}/console/{name}").status_code == 404


def test_each_bundled_library_has_its_licence_and_a_notice():
    notice = (Path(__file__).parents[2] / "NOTICE").read_text()
    bundled = {path.relative_to(STATIC / "vendor").as_posix() for path in STATIC.glob("vendor/*/*")}
    named = set(re.findall(r"\w+/[\w.]+\.(?:js|css)", notice))
    assert bundled == named | {f"{name.split('/')[0]}/LICENSE.txt" for name in named}
