"""This Headrace beside another that is installed on the same machine, such as the last release.

OTHER_PYTHON in the environment names the interpreter that imports the other one. Compile both, or neither.
"""

import os
import sys

import main_job_rows
import servers
import twin_rows
from measuring import Row

TWINS = int(os.environ.get("TWINS", 100_000))
OTHER_PYTHON = os.environ.get("OTHER_PYTHON")


class BesideOther(Row):
    """`contender` takes an interpreter, and gives what measures its Headrace."""

    def __init__(self, title, contender, warm_up=lambda python: None):
        super().__init__(
            title, {"Headrace": contender(sys.executable), "the other": contender(OTHER_PYTHON)}, 1
        )
        self._warm_up = warm_up

    def run(self, rounds, seconds):
        if not OTHER_PYTHON:
            print(f"  ({self.title}: skipped, since OTHER_PYTHON is not set)")
            return
        with servers.headrace(python=OTHER_PYTHON) as other:
            print(f"  (the other is {other.banner.splitlines()[0]})")
        for python in (sys.executable, OTHER_PYTHON):
            self._warm_up(python)
        super().run(rounds, seconds)


def main_job(title, options, devices):
    return BesideOther(title, lambda python: main_job_rows.main_job(options, devices, python))


def requests(title, kind):
    def contender(python):
        def measure(seconds):
            server = twin_rows.populated(TWINS, python)
            rate = twin_rows.requests_per_second(server, kind, TWINS, seconds)
            twin_rows.check_answers(server, kind)
            return rate

        return measure

    def warm_up(python):
        sent = 0
        while sent < 3 * TWINS:
            sent += twin_rows.requests_per_second(twin_rows.populated(TWINS, python), kind, TWINS, 2) * 2

    return BesideOther(f"{title}, {TWINS:,} entities", contender, warm_up)


ROWS = {
    "other-main-job": main_job("Main job, 1,000 devices, each connected", "qos=1 pubs=1000 burst=1", 1000),
    "other-gateways": main_job("Main job, 1,000 devices behind 20 gateways", main_job_rows.GATEWAYS, 1000),
    "other-retrieve": requests("Twin retrieve", "retrieve"),
    "other-update": requests("Twin update", "update"),
}
