import codecs

import pytest

from headrace.config.documents import parse_document
from headrace.config.loading import load
from headrace.core.settings import ConfigError
from tests.support.server import run_headrace

YAML = """\
device: Pümpe-1
mqtt: off
routes:
  - id: live
    subscribe: ["a/#"]
    pipeline:
      - filter: {field: state, value: NO}
    target: local
"""
JSON = """{
  // comments are fine
  "device": "Pümpe-1", "mqtt": {"listen": "off"}, /* "a/#" is no comment */
  "routes": [{"id": "live", "subscribe": ["a/#"], "target": "local",
              "pipeline": [{"filter": {"field": "state", "value": "NO"}}]}]
}"""
TOML = """\
device = "Pümpe-1"
mqtt = "off"
[[routes]]
id = "live"
subscribe = ["a/#"]
target = "local"
pipeline = [{filter = {field = "state", value = "NO"}}]
"""
TABBED = (
    "device: Pümpe-1\nmqtt:\n\tlisten: off\nroutes:\n\t- id: live\n\t\tsubscribe: [a/#]\n\t\ttarget: local\n"
)
SAVINGS = {
    "plain": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-no-bom": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "windows-1252": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "utf-32": lambda text: text.encode("utf-32"),
}


def read(tmp_path, data, name="headrace.yaml"):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return load(tmp_path / name).config


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize(
    ("suffix", "text"), [("yaml", YAML), ("json", JSON), ("toml", TOML)], ids=list("yjt")
)
def test_every_syntax_reads_the_same_however_it_was_saved(tmp_path, suffix, text, saving):
    config = read(tmp_path, SAVINGS[saving](text), f"other.{suffix}")
    assert config == read(tmp_path, YAML)
    assert (config.device, config.mqtt.listen) == ("Pümpe-1", "off")


def test_yaml_indented_by_tabs_alone_is_read(tmp_path):
    config = read(tmp_path, TABBED)
    assert (config.mqtt.listen, config.routes[0].target) == ("off", "local")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            YAML.replace("subscribe", "subscibe"),
            ":5: routes[0].subscibe: unknown key; did you mean `subscribe`?",
        ),
        (
            "device: a\nbroker:\n  queuesMax: many\n",
            ":3: broker.queuesMax: expected a whole number, got 'many'",
        ),
        ("logging: {level: inf}", ":1: logging.level: 'inf' is not allowed; did you mean `info`?"),
        ("routes:\n  - id: a\n", ":2: routes[0]: the key `subscribe` is missing"),
        ("mqtt: localhost", ":1: mqtt: 'localhost' is no address"),
        ("mqtt: a..b:1883", ":1: mqtt: 'a..b:1883' is no address"),
        ("device: {fromFile: ~nobody-here/name}", ":1: device: ~nobody-here/name cannot be read"),
        ('device: {fromFile: "a\\0"}', "cannot be a file's name"),
        ("device: a\ndevice: b\n", ": line 2, column 1: the key 'device' is given twice"),
        ("mqtt:\n  listen: off\n\tnamespace: a\n", "indent with spaces alone, or with tabs alone"),
        ("routes: [a\n", ": line 2, column 1"),
        ("```yaml\ndevice: a\n```", "line 1 has a Markdown fence"),
        ("device:\u00a0a\ntags: {}", "line 1 has a no-break"),
        ("tags: {site: null}", ":1: tags.site: expected text, got nothing"),
        ("tags:\n  a: b\n  a.b: 7\n", ":3: tags.a.b: this name is not allowed"),
        ('{ // why\n"tags": {"a": "b",\n"c": []}}', ":3: tags.c: expected text, got a list"),
        ("device: {{name}}\n", "line 1, column 10: a key must be text"),
        ("tags: {}\ndevice: a\x07\n", "line 2: unacceptable character"),
        ("%YAML 1.3\n---\ndevice: a\n", "version"),
        (b"# \xb0C\n" + YAML.encode(), "is not UTF-8: line 1 has the byte 0xB0; save the file as UTF-8"),
        (YAML.encode("utf-16")[:-1], "is not UTF-16: line 8 "),
        ("device: {fromEnv: NOT_SET}", ":1: device: the variable NOT_SET is not set"),
        ("device: {fromFile: absent}", ":1: device: absent cannot be read"),
        ("access: {users: [{name: a, roles: [root]}]}", "there is no role 'root'"),
        ("#" * (9 << 20), ": is larger than 8 MiB"),
        ("- a\n", ": expected a block of keys"),
        ("a: " + "[" * 5000, ": is nested more than 64 deep"),
        ("a: &a [*a]", ": is nested more than 64 deep"),
        ("".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9 if n else 0}]\n" for n in range(12)), ": holds more than"),
    ],
    ids=lambda value: ascii(value[:25]),
)
def test_a_mistake_is_named_with_its_file_and_key(tmp_path, text, message):
    with pytest.raises(ConfigError) as caught:
        read(tmp_path, text)
    assert str(caught.value).startswith(str(tmp_path / "headrace.yaml"))
    assert message in str(caught.value)


def test_the_data_folder_is_relative_to_the_file(tmp_path):
    assert read(tmp_path, "data: store").data == str(tmp_path / "store")
    assert read(tmp_path, "data: ~nobody-here").data == str(tmp_path / "~nobody-here")


def test_yaml_gives_only_what_json_could_hold():
    text = "a: &a {1: 2024-01-01, null: =}\nb: &b {<<: *a, 1: 12:30}\nc: {<<: *b, on: NO, n: 1e3}\n"
    assert parse_document(text)["c"] == {"1": "12:30", "null": "=", "on": "NO", "n": 1000}
    assert parse_document(text)["a"]["1"] == "2024-01-01"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("device: kühlung\n".encode() + b"# caf\xe9\n", "line 2 has the byte 0xE9; save the file as UTF-8"),
        (b"tags:\n  line: a\n  site:\n", "headrace.yaml:3: tags.site: expected text, got nothing"),
    ],
    ids=["stray byte", "empty value"],
)
def test_check_names_the_line(tmp_path, content, message):
    (tmp_path / "headrace.yaml").write_bytes(content)
    result = run_headrace("check", "headrace.yaml", cwd=tmp_path)
    assert result.returncode == 2 and message in result.stderr
