"""A made-up pumping station: three pumps take turns at keeping a tank filled."""

import math
import random
from typing import NamedTuple

PUMPS = ("pump-1", "pump-2", "pump-3")
TANK = "tank-1"

_TURN_S = 120  # then the next pump rests
_RATED_FLOW = 40.0  # litres a second
_TANK_LITRES_PER_METRE = 4000.0
_LEVEL_WANTED = 3.0
_AMBIENT = 18.0
_BAD_READING_ODDS = 0.005


class Reading(NamedTuple):
    device: str
    signal: str
    value: float | bool
    quality: str = "GOOD"


class SimulatedPlant:
    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._level = _LEVEL_WANTED
        self._temperatures = dict.fromkeys(PUMPS, _AMBIENT)

    def step(self, time_s: int) -> list[Reading]:
        """Let a second pass."""
        resting = PUMPS[time_s // _TURN_S % len(PUMPS)]
        demand = 60 + 15 * math.sin(time_s / 45)
        speed = min(max(0.75 + 0.8 * (_LEVEL_WANTED - self._level), 0.3), 1)
        self._level += (2 * speed * _RATED_FLOW - demand) / _TANK_LITRES_PER_METRE
        readings = [self._measure(TANK, "level", self._level), self._measure(TANK, "outflow", demand)]
        for pump in PUMPS:
            load = 0 if pump == resting else speed
            self._temperatures[pump] += (_AMBIENT + 55 * load - self._temperatures[pump]) / 60
            readings += [
                Reading(pump, "running", load > 0),
                self._measure(pump, "flow", load * _RATED_FLOW),
                self._measure(pump, "pressure", 0.4 + 5 * load**2),
                self._measure(pump, "temperature", self._temperatures[pump]),
            ]
        return readings

    def _measure(self, device: str, signal: str, value: float) -> Reading:
        if self._chance.random() < _BAD_READING_ODDS:
            return Reading(device, signal, 0.0, "BAD")
        return Reading(device, signal, round(value * self._chance.gauss(1, 0.004), 2))
