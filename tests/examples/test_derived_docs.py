"""The examples in the pages about roll-ups and timers do what the pages say."""

import pytest

from headrace.cli import route_tests
from tests.examples.test_route_docs import blocks
from tests.support.routes import Simulated


def test_a_twin_that_is_not_as_expected_fails_the_test(tmp_path, capsys):
    config, tests = blocks("rollups.md")
    (tmp_path / "headrace.yaml").write_text(config.replace("5m", "never"))
    (tmp_path / "tests.yaml").write_text(tests)
    with pytest.raises(SystemExit):
        route_tests.test(tmp_path / "tests.yaml")
    assert "expectTwins[0].totalFlow.value: expected 4, got 14" in capsys.readouterr().out


def test_the_python_timer_reports_each_minute_s_pulses(tmp_path, monkeypatch):
    (tmp_path / "pulses.py").write_text(*blocks("scripts.md", "python"))
    monkeypatch.chdir(tmp_path)
    run = Simulated({"python": "pulses:batch"}).send(1, 2)
    run.wait(60_000)
    run.send(4).wait(60_000)
    assert run.bodies() == [{"pulses": 3}, {"pulses": 4}]
