import codecs

import pytest

from headrace.config.loading import load
from headrace.core.settings import ConfigError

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
    "windows-1252": lambda text: text.encode("cp1252"),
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
        ("tags: {site: null}", ":1: tags[...]: expected text, got something else"),
        ("device: {fromEnv: NOT_SET}", ":1: device: the variable NOT_SET is not set"),
        ("device: {fromFile: absent}", ":1: device: absent cannot be read"),
        ("access: {users: [{name: a, roles: [root]}]}", "there is no role 'root'"),
        ("#" * (9 << 20), ": is larger than 8 MiB"),
        ("- a\n", ": expected a block of keys"),
        ("a: " + "[" * 5000, ": is nested more than 64 deep"),
        ("a: &a [*a]", ": is nested more than 64 deep"),
        ("".join(f"k{n}: &k{n} [{f'*k{n - 1},' * 9 if n else 0}]\n" for n in range(12)), ": holds more than"),
    ],
    ids=lambda value: value[:25],
)
def test_a_mistake_is_named_with_its_file_and_key(tmp_path, text, message):
    with pytest.raises(ConfigError) as caught:
        read(tmp_path, text)
    assert str(caught.value).startswith(str(tmp_path / "headrace.yaml"))
    assert message in str(caught.value)


def test_the_data_folder_is_relative_to_the_file(tmp_path):
    assert read(tmp_path, "data: store").data == str(tmp_path / "store")
    assert read(tmp_path, "data: ~nobody-here").data == str(tmp_path / "~nobody-here")
