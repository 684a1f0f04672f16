"""Runs a row's candidates in turn, round after round, and prints medians with their ranges."""

import functools
import json
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
_BUILD = tempfile.TemporaryDirectory(prefix="wireload-")


class Lost(Exception):
    """A run that loses a message does not count."""


@dataclass
class Row:
    """Each contender takes the seconds to run for, and returns its rate. Ours is named Headrace."""

    title: str
    candidates: dict[str, Callable[[int], float]]
    target: float | None = None
    rates: dict[str, list[float]] = field(default_factory=dict)

    def run(self, rounds, seconds):
        for _ in range(rounds):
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
            return f"{start} too few runs counted | |"
        ratio = statistics.median(counted["Headrace"]) / max(
            statistics.median(counted[name]) for name in cells
        )
        verdict = (
            "" if self.target is None else f"{self.target}×, {'met' if ratio >= self.target else 'missed'}"
        )
        return f"{start} {ratio:.2f}× | {verdict} |"


HEADING = (
    "| Work | Headrace, thousands a second | Peers | Ratio to the fastest | Target |\n|---|--:|--:|--:|---|"
)


def spread(rates):
    low, middle, high = (pick(rates) / 1000 for pick in (min, statistics.median, max))
    digits = 0 if middle >= 100 else 1
    return f"{middle:,.{digits}f} ({low:,.{digits}f}–{high:,.{digits}f})"


@functools.cache
def _wireload_program():
    program = Path(_BUILD.name, "wireload")
    subprocess.run(["cc", "-O2", "-o", program, HERE / "wireload.c"], check=True)
    return program


def wireload(server, wire, options, seconds):
    command = [_wireload_program(), wire, str(server.ports[wire]), *options.split(), f"seconds={seconds}"]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode:
        raise Lost(run.stderr.strip())
    result = json.loads(run.stdout)
    if result["lost"]:
        raise Lost(f"{result['lost']} of {result['sent']} messages never arrived")
    return result
