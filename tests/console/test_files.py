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


def files_url(server):
    return f"{server.url}/{re.search(r'console/[0-9a-f]+', httpx.get(server.url).text)[0]}"


def test_a_file_is_compressed_and_kept_and_the_page_is_asked_for_each_time(server):
    url = f"{files_url(server)}/main.js"
    first, page = httpx.get(url), httpx.get(server.url)
    assert (first.headers["Content-Encoding"], first.content) == ("gzip", (STATIC / "main.js").read_bytes())
    assert "Content-Encoding" not in httpx.get(url, headers={"Accept-Encoding": "identity"}).headers
    assert ("immutable" in first.headers["Cache-Control"], page.headers["Cache-Control"]) == (
        True,
        "no-cache",
    )
    assert httpx.get(server.url, headers={"If-None-Match": page.headers["ETag"]}).status_code == 304


def test_only_this_version_of_the_consoles_own_files_is_served(server):
    url = files_url(server)
    for name in ("..%2Ffiles.py", "lib", "lib%2F..%2Fmain.js", "%00", "absent.js"):
        assert httpx.get(f"{url}/{name}").status_code == 404
    assert httpx.get(f"{server.url}/console/0123456789ab/main.js").status_code == 404


def test_a_page_fetches_its_own_modules_alone_and_all_at_once(console):
    console.open("alarms").shows("No alarm needs attention")
    fetched = console.page.evaluate("performance.getEntriesByType('resource').map(each => each.name)")
    preloaded = console.page.locator("link[rel=modulepreload]").evaluate_all(
        "all => all.map(each => each.href)"
    )
    modules = {url for url in fetched if url.endswith(".js") and "/preact/" not in url}
    assert modules == set(preloaded)
    assert not [url for url in modules if re.search("/pages/(broker|routes|twins|access)/", url)]
    assert len([url for url in fetched if url.endswith(".css")]) == 1


def test_each_bundled_library_has_its_licence_and_a_notice():
    notice = (Path(__file__).parents[2] / "NOTICE").read_text()
    bundled = {path.relative_to(STATIC / "vendor").as_posix() for path in STATIC.glob("vendor/*/*")}
    named = set(re.findall(r"\w+/[\w.]+\.(?:js|css)", notice))
    assert bundled == named | {f"{name.split('/')[0]}/LICENSE.txt" for name in named}
