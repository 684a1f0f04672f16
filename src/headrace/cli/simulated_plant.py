"""A made-up pumping station: three pumps take turns at keeping a tank filled, and one overheats.

The tank's set-point changes in steps, and its link goes down now and then.
"""

import math
import random
from typing import NamedTuple

PUMPS = ("pump-1", "pump-2", "pump-3")
TANK = "tank-1"
# Longitude and latitude.
LOCATIONS = {
    "pump-1": (5.4301, 52.5402),
    "pump-2": (5.4318, 52.5407),
    "pump-3": (5.4335, 52.5412),
    TANK: (5.4342, 52.5386),
}

_TURN_S = 120  # then the next pump rests
_RATED_FLOW = 40.0  # litres a second
_TANK_LITRES_PER_METRE = 4000.0
_SET_POINTS = (3.0, 3.2, 2.9)  # metres
_SET_POINT_LASTS_S = 170
_OUTAGE_EVERY_S = 900
_OUTAGE_LASTS_S = 120
_AMBIENT = 18.0
_BAD_READING_ODDS = 0.005
_FAULTY_PUMP = "pump-2"
_FAULT_EVERY_S = 360
_FAULT_LASTS_S = 180
_FAULT_TEMPERATURE = 110.0


class PlantReading(NamedTuple):
    device: str
    signal: str
    value: float | bool
    quality: str = "GOOD"


class SimulatedPlant:
    def __init__(self, chance: random.Random, overheated_s: int) -> None:
        """By the time `overheated_s`, a pump's cooling has been out for two minutes.

        The tank's last outage began seven minutes before that.
        """
        self._outage_s = overheated_s - 420
        self._fault_s = overheated_s - 120
        self._chance = chance
        self._level = _SET_POINTS[0]
        self._temperatures = dict.fromkeys(PUMPS, _AMBIENT)

    def step(self, time_s: int) -> list[PlantReading]:
        """Let a second pass."""
        resting = PUMPS[time_s // _TURN_S % len(PUMPS)]
        demand = 60 + 15 * math.sin(time_s / 45)
        set_point = _SET_POINTS[time_s // _SET_POINT_LASTS_S % len(_SET_POINTS)]
        speed = min(max(0.75 + 0.8 * (set_point - self._level), 0.3), 1)
        self._level += (2 * speed * _RATED_FLOW - demand) / _TANK_LITRES_PER_METRE
        readings = []
        if (time_s - self._outage_s) % _OUTAGE_EVERY_S >= _OUTAGE_LASTS_S:
            readings += [
                self._measure(TANK, "level", self._level),
                self._measure(TANK, "outflow", demand),
                PlantReading(TANK, "setPoint", set_point),
            ]
        in_cycle_s = (time_s - self._fault_s) % _FAULT_EVERY_S
        for pump in PUMPS:
            load = 0 if pump == resting else speed
            is_uncooled = pump == _FAULTY_PUMP and time_s >= self._fault_s and in_cycle_s < _FAULT_LASTS_S
            settles_at = _FAULT_TEMPERATURE if is_uncooled else _AMBIENT + 55 * load
            self._temperatures[pump] += (settles_at - self._temperatures[pump]) / 60
            readings += [
                PlantReading(pump, "running", load > 0),
                self._measure(pump, "flow", load * _RATED_FLOW),
                self._measure(pump, "pressure", 0.4 + 5 * load**2),
                self._measure(pump, "temperature", self._temperatures[pump]),
            ]
        return readings

    def weather(self, time_s: int) -> dict[str, float]:
        """What a station in the yard sends, as plain JSON."""
        wind = 6 + 3 * math.sin(time_s / 70) + self._chance.gauss(0, 0.4)
        return {"temperature": round(_AMBIENT + math.sin(time_s / 300), 1), "windSpeed": round(wind, 1)}

    def _measure(self, device: str, signal: str, value: float) -> PlantReading:
        if self._chance.random() < _BAD_READING_ODDS:
            return PlantReading(device, signal, 0.0, "BAD")
        return PlantReading(device, signal, round(value * self._chance.gauss(1, 0.004), 2))
