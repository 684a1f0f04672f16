"""Runs a row's candidates in turn, round after round, and prints medians with their ranges."""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
_BUILD = tempfile.TemporaryDirectory(prefix="wireload-")
_BUILDING = threading.Lock()


class Lost(Exception):
    """A run that loses or doubles a message does not count."""


@dataclass
class Row:
    """Each contender takes the seconds to run for, and returns its rate. Ours is named Headrace."""

    title: str
    candidates: dict[str, Callable[[int], float]]
    target: float | None = None
    syncs_ms: list[float] = field(default_factory=list)
    rates: dict[str, list[float]] = field(default_factory=dict)

    def run(self, rounds, seconds):
        for _ in range(rounds):
            self.syncs_ms.append(sync_ms())
            for name, measure in self.candidates.items():
                try:
                    rate = measure(seconds)
                except Lost as loss:
                    print(f"  ({self.title}: a run of {name} does not count: {loss})", flush=True)
                else:
                    self.rates.setdefault(name, []).append(rate)
        print(self.report(rounds), flush=True)

    def report(self, rounds):
        counted = {name: self.rates.get(name, []) for name in self.candidates}
        cells = {
            name: (spread(rates) if rates else "")
            + (f" ({len(rates)} of {rounds} runs)" if len(rates) < rounds else "")
            for name, rates in counted.items()
        }
        ours = cells.pop("Headrace")
        start = f"| {self.title} | {ours} | {'; '.join(f'{name} {cell}' for name, cell in cells.items())} |"
        if any(2 * len(rates) <= rounds for rates in counted.values()):
            return f"{start} too few runs counted | | |"
        ratio = statistics.median(counted["Headrace"]) / max(
            statistics.median(counted[name]) for name in cells
        )
        verdict = (
            "" if self.target is None else f"{self.target}×, {'met' if ratio >= self.target else 'missed'}"
        )
        return f"{start} {ratio:.2f}× | {verdict} | {statistics.median(self.syncs_ms):.2f} |"


HEADING = (
    "| Work | Headrace, thousands a second | Peers | Ratio to the fastest | Target | Disk sync, ms |\n"
    "|---|--:|--:|--:|---|--:|"
)
_SYNCS = 50


def sync_ms():
    """The median time to write a page and sync it, on the disk that the servers use."""
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(bytes(4096 * _SYNCS))
        os.fsync(file.fileno())
        times = []
        for page in range(_SYNCS):
            began = time.perf_counter()
            os.pwrite(file.fileno(), os.urandom(4096), 4096 * page)
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - began)
    return statistics.median(times) * 1000


def spread(rates):
    low, middle, high = (pick(rates) / 1000 for pick in (min, statistics.median, max))
    digits = 0 if middle >= 100 else 1
    return f"{middle:,.{digits}f} ({low:,.{digits}f}–{high:,.{digits}f})"


@functools.cache
def _wireload_program():
    program = Path(_BUILD.name, "wireload")
    subprocess.run(["cc", "-O2", "-o", program, HERE / "wireload.c"], check=True)
    return program


def _wireload_command(server, wire, options, seconds):
    with _BUILDING:  # two loads may start together
        program = _wireload_program()
    return [program, wire, str(server.ports[wire]), *options.split(), f"seconds={seconds}"]


def _checked(line):
    result = json.loads(line)
    if result["lost"] or result["doubled"]:
        raise Lost("of {sent} messages, {lost} never arrived and {doubled} arrived twice".format(**result))
    return result


def wireload(server, wire, options, seconds):
    run = subprocess.run(_wireload_command(server, wire, options, seconds), capture_output=True, text=True)
    if run.returncode:
        raise Lost(run.stderr.strip())
    return _checked(run.stdout)


@contextlib.contextmanager
def connected_loads(loads, seconds):
    """Each load is a server, a wire and options. Yields a function that runs them all at once."""

    def run():
        for child in children:
            print(file=child.stdin, flush=True)
        return [_checked(line_of(child)) for child in children]

    def line_of(child):
        if not (line := child.stdout.readline()):
            raise Lost(child.stderr.read().strip())
        return line

    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(
                subprocess.Popen(
                    _wireload_command(server, wire, f"{options} wait=1", seconds), text=True, **pipes
                )
            )
            for server, wire, options in loads
        ]
        for child in children:
            line_of(child)
        yield run
