"""The settings of the `alarm` stage."""

import itertools
import math
import re
from typing import Annotated, Any, Final

from msgspec import Meta, field

from headrace.core.settings import Settings, duration_ms
from headrace.routes.alarms import conditions
from headrace.routes.alarms.condition_alarm import ConditionAlarm
from headrace.routes.alarms.conditions import Bound, Condition, Limit
from headrace.routes.alarms.rule import TEXT_CHARS_MAX, AlarmRule
from headrace.routes.alarms.rule_input import RuleInput
from headrace.routes.alarms.silence_alarm import SilenceAlarm
from headrace.routes.items.keys import Key, KeyTemplate
from headrace.routes.items.paths import Path
from headrace.routes.scripts.config import ScriptFile
from headrace.routes.stage import Stage, StageContext
from headrace.routes.targets.twin_mapping import TwinMapping
from headrace.twins.alarms.life_cycle import Severity

Level = int | float | str | None
Scalar = bool | int | float | str | None

_NAME: Final = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_ROOTED: Final = re.compile(r"(body|tags|header|identity|topic)[.\[]")
_CONDITIONS: Final = "`above` or `below`, `equal`, `notEqual`, `badQuality`, `silentFor` and `script`"
_DELAY_DAYS_MAX: Final = 366


class AlarmConfig(Settings, frozen=True, omit_defaults=True):
    """Raise an alarm for each key while a condition holds. Messages pass unchanged."""

    name: Annotated[
        str, Meta(description="The rule's name, of letters, digits, - and _. It must be unique in its route.")
    ]
    severity: Annotated[Severity, Meta(description="The alarm's severity.")] = "warning"
    message: Annotated[
        Annotated[str, Meta(min_length=1, max_length=TEXT_CHARS_MAX)] | None,
        Meta(description="Template of the alarm's text. Default: the value and the limit."),
    ] = None
    signal: Annotated[
        str | None, Meta(description="Watch only this signal, or this member of flat JSON. Default: all.")
    ] = None
    value: Annotated[
        str | None,
        Meta(description="Key path of the value. Default: each sample's, else the body's only one."),
    ] = None
    by: Annotated[
        str | None, Meta(description="Key path or template of the key. Default: the route's key.")
    ] = None
    above: Annotated[Level, Meta(description="Raise above this number, or the one at this key path.")] = None
    clear_below: Annotated[Level, Meta(description="With `above`: clear only below this.")] = None
    below: Annotated[Level, Meta(description="Raise below this number, or the one at this key path.")] = None
    clear_above: Annotated[Level, Meta(description="With `below`: clear only above this.")] = None
    deadband: Annotated[int | float, Meta(description="Clear only this far inside the limit.")] = 0
    rate_per: Annotated[
        str | None, Meta(description="`above` and `below` judge the value's change in this time, such as 1m.")
    ] = None
    equal: Annotated[Scalar, Meta(description="Raise while the value is this.")] = None
    not_equal: Annotated[Scalar, Meta(description="Raise while the value is anything else.")] = None
    bad_quality: Annotated[bool, Meta(description="Raise while readings are BAD, STALE or null.")] = False
    silent_for: Annotated[str | None, Meta(description="Raise when a key sends nothing for this long.")] = (
        None
    )
    script: Annotated[str | ScriptFile | None, Meta(description="Raise while this script returns true.")] = (
        None
    )
    on_delay: Annotated[str, Meta(description="Raise once the condition has lasted this long.")] = field(
        default="0s", name="for"
    )
    clear_for: Annotated[str, Meta(description="Clear once the condition has been false for this long.")] = (
        "0s"
    )
    age_max: Annotated[
        str, Meta(description="A reading that is older than this when it arrives counts as back-fill.")
    ] = "5m"

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(f"`name` has 1 to 64 letters, digits, - and _, unlike {self.name[:80]!r}")
        if len(self._kinds()) != 1:
            raise ValueError(f"an alarm has exactly one condition, of {_CONDITIONS}")
        Key(self.by)
        KeyTemplate(self.message or "", lenient=True)
        if self.value is not None:
            Path(self.value)
        self._check_times()
        self._check_limits()

    @property
    def subject(self) -> list[Any]:
        """The settings that identify the rule. Its alarms survive a change to any other setting."""
        return [self.name, self._kinds(), self.signal, self.value, self.by, self.rate_per is None]

    def build(self, context: StageContext) -> Stage:
        route, condition = context.route, self._condition()
        if self.name in route.alarm_names:
            raise ValueError(f"the route has another alarm named {self.name}")
        route.alarm_names.add(self.name)
        script = ScriptFile(source=self.script) if isinstance(self.script, str) else self.script
        source = RuleInput(
            self.signal,
            _path(self.value),
            None if script is None else script.runner(route),
            self._kinds()[0] in ("range", "equal", "notEqual"),
            route.twin_config,
        )
        rule = AlarmRule(
            self.name,
            self.severity,
            None if self.message is None else KeyTemplate(route.site.expand(self.message), lenient=True),
            context.key(self.by),
            source,
            duration_ms(self.age_max),
            TwinMapping(route.twin_config, route.namespace, route.site, route.controllers),
        )
        if self.silent_for is not None:
            return SilenceAlarm(context, rule, duration_ms(self.silent_for), self.silent_for)
        on_ms, off_ms, per_ms = map(duration_ms, (self.on_delay, self.clear_for, self.rate_per or "0s"))
        return ConditionAlarm(context, rule, condition, on_ms, off_ms, per_ms)

    def _kinds(self) -> list[str]:
        given = {
            "range": self.above is not None or self.below is not None,
            "equal": self.equal is not None,
            "notEqual": self.not_equal is not None,
            "badQuality": self.bad_quality,
            "silence": self.silent_for is not None,
            "script": self.script is not None,
        }
        return [kind for kind, is_given in given.items() if is_given]

    def _condition(self) -> Condition:
        if self.equal is not None:
            return conditions.Equality(self.equal, False)
        if self.not_equal is not None:
            return conditions.Equality(self.not_equal, True)
        if self.bad_quality:
            return conditions.BadQuality()
        if self.script is not None:
            return conditions.ScriptVerdict()
        sides = ((1, self.above, self.clear_below), (-1, self.below, self.clear_above))
        bounds = [
            Bound(sign, Limit(limit), None if clear_at is None else Limit(clear_at), self.deadband)
            for sign, limit, clear_at in sides
            if limit is not None
        ]
        return conditions.OutOfRange(bounds)

    def _check_times(self) -> None:
        positive = {"silentFor": self.silent_for, "ratePer": self.rate_per, "ageMax": self.age_max}
        for key, text in {"for": self.on_delay, "clearFor": self.clear_for, **positive}.items():
            try:
                length_ms = 1 if text is None else duration_ms(text)
            except ValueError as error:
                raise ValueError(f"`{key}`: {error}") from None
            if key in positive and not length_ms:
                raise ValueError(f"`{key}` must be above zero")
            if key != "ageMax" and length_ms > _DELAY_DAYS_MAX * 86_400_000:
                raise ValueError(f"`{key}` may be at most {_DELAY_DAYS_MAX}d")
        if self.silent_for is not None and (duration_ms(self.on_delay) or duration_ms(self.clear_for)):
            raise ValueError(
                "`silentFor` is its own delay, and a reading clears it; drop `for` and `clearFor`"
            )

    def _check_limits(self) -> None:
        levels = {
            "below": self.below,
            "clearAbove": self.clear_above,
            "clearBelow": self.clear_below,
            "above": self.above,
        }
        for key, level in levels.items():
            if isinstance(level, str) and _ROOTED.match(level):
                Path(level)
            elif isinstance(level, str) or (isinstance(level, float) and not math.isfinite(level)):
                raise ValueError(f"`{key}` is a number, or a key path such as tags.limit, not {level!r}")
        for key, needed in (("clearBelow", "above"), ("clearAbove", "below")):
            if levels[key] is not None and levels[needed] is None:
                raise ValueError(f"`{key}` needs `{needed}`")
            if levels[key] is not None and self.deadband:
                raise ValueError(f"`{key}` and `deadband` both say where the alarm clears; keep one")
        if self._kinds() != ["range"] and (self.deadband or self.rate_per is not None):
            raise ValueError(f"`{'deadband' if self.deadband else 'ratePer'}` needs `above` or `below`")
        if not 0 <= self.deadband < math.inf:
            raise ValueError("`deadband` is a number, and not negative")
        numbers = [(key, level) for key, level in levels.items() if isinstance(level, int | float)]
        for (low_key, low), (high_key, high) in itertools.pairwise(numbers):
            if low > high:
                raise ValueError(f"`{low_key}` ({low}) must not be more than `{high_key}` ({high})")
        below, above = self.below, self.above
        is_band = isinstance(below, int | float) and isinstance(above, int | float)
        if is_band and self.deadband and 2 * self.deadband >= numbers[-1][1] - numbers[0][1]:
            raise ValueError("`deadband` leaves no value between `below` and `above` that clears the alarm")


def _path(text: str | None) -> Path | None:
    return None if text is None else Path(text)
