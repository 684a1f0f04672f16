"""One receiver's queue of notices. It does no I/O, and each change joins the current commit."""

import heapq
import uuid
from collections import Counter, deque
from collections.abc import Mapping
from itertools import islice
from typing import Final

import msgspec

from headrace.core.gate import Gate
from headrace.core.settings import DEFAULT_NAMESPACE, duration_ms
from headrace.twins.alarms.life_cycle import Alarm, AlarmEvent
from headrace.twins.documents import Document, Documents
from headrace.twins.model.times import instant_or_none
from headrace.twins.receivers.config import ReceiverConfig
from headrace.twins.receivers.notice import AlarmNotice, ListedAlarm, NoticeKind

DOCUMENT_KIND: Final = "receiver"
DEAD_LETTERS_MAX: Final = 1000

_STATE: Final = "state"
_REPEATS_PER_STEP: Final = 128

AlarmKey = tuple[str, str]  # its namespace and id
_Repeat = tuple[int, str, str]  # when it is due, and the alarm's key


class _State(msgspec.Struct, rename="camel"):
    repeated: _Repeat  # every repeat up to this one has been made
    recent_ms: list[int] = []  # when the last few events came
    summary: AlarmNotice | None = None  # that is being gathered


class ReceiverOutbox:
    def __init__(
        self,
        config: ReceiverConfig,
        standing: Mapping[AlarmKey, Alarm],
        stored: dict[str, Document],
        documents: Documents,
        gate: Gate,
    ) -> None:
        """`stored` are its documents, by the part of their id that follows the receiver's."""
        self.waiting: deque[tuple[int, AlarmNotice]] = deque()
        self.dead_letters: deque[tuple[int, AlarmNotice]] = deque()
        self.config = config
        self._standing = standing
        self._documents = documents
        self._gate = gate
        self._is_deleted = False
        self._waiting_alarms: Counter[AlarmKey] = Counter()
        self._repeats: list[_Repeat] = []
        self._repeat_ms: dict[AlarmKey, int] = {}
        self._state = _State((gate.clock.now_ms(), "", ""))
        if _STATE in stored:
            self._state = msgspec.convert(stored[_STATE], _State)
        else:
            self._changed()
        numbers = sorted(int(name) for name in stored if name != _STATE)
        self._number = numbers[-1] if numbers else 0
        for number in numbers:
            self._hold(number, msgspec.convert(stored[str(number)], AlarmNotice))
        self._recent_ms = deque(self._state.recent_ms)
        self.configure(config)

    @property
    def gathered(self) -> int:
        return 0 if self._state.summary is None else sum(self._state.summary.counts.values())

    def configure(self, config: ReceiverConfig) -> None:
        if config.repeat_every != self.config.repeat_every:
            self._state.repeated = (self._gate.clock.now_ms(), "", "")
            self._changed()
        self.config = config
        self._within_ms = duration_ms(config.flood.within)
        self._every_ms = duration_ms(config.repeat_every or "0s")
        self._recent_ms = deque(self._recent_ms, config.flood.notices_max)
        self._repeats, self._repeat_ms = [], {}
        done_ms, done_key = self._state.repeated[0], self._state.repeated[1:]
        for key, alarm in self._standing.items():
            self._plan_repeat(alarm, done_ms if key <= done_key else done_ms - 1)

    def follow(self, event: AlarmEvent) -> None:
        alarm, now_ms = event.alarm, self._gate.clock.now_ms()
        if alarm.shelved or not self.config.match.matches(alarm):
            return
        is_back = event.kind == "unshelved" and alarm.needs_attention
        if ("raised" if is_back else event.kind) in self.config.events:
            self._add_event(event.kind, alarm, event.at_ms, now_ms)
        if is_back or event.kind == "raised":
            self._plan_repeat(alarm, now_ms)

    def tick(self) -> bool:
        """Make the repeats and the summary that are due. True if there are more."""
        now_ms = self._gate.clock.now_ms()
        for _ in range(_REPEATS_PER_STEP):
            if not self._repeats or self._repeats[0][0] > now_ms:
                break
            self._repeat(heapq.heappop(self._repeats), now_ms)
        else:
            return True
        if len(self.waiting) < self.config.flood.notices_max:
            self._add_summary_if_due()
        return False

    def next_notice(self) -> AlarmNotice | None:
        """The oldest, without what has been shelved since, and no repeat of what has been acknowledged."""
        while self.waiting:
            notice = self.waiting[0][1]
            if (wanted := self._wanted_part(notice)) is not None:
                return wanted
            self.finish(notice.id)
        return None

    def probe(self, turn: int) -> AlarmNotice | None:
        """A later notice, to show whether the receiver fails only on the oldest. `turn`
        rotates among them.
        """
        if len(self.waiting) == 1:
            self._add_summary_if_due()
        later = [self._wanted_part(notice) for _, notice in islice(self.waiting, 1, None)]
        wanted = [notice for notice in later if notice is not None]
        return wanted[turn % len(wanted)] if wanted else None

    def finish_probe(self, notice_id: str) -> bool:
        """Removes a delivered probe, unless it overtook a notice of the same alarm and so
        must be sent again.
        """
        overtaken: set[AlarmKey] = set()
        for index, (number, notice) in enumerate(self.waiting):
            keys = {(each.alarm.namespace, each.alarm.id) for each in notice.listed}
            if notice.id == notice_id and not keys & overtaken:
                del self.waiting[index]
                self._count_waiting(notice, -1)
                self._forget(number)
                return True
            overtaken |= keys
        return False

    def finish(self, notice_id: str, refusal: str = "") -> None:
        """Removes the oldest notice, unless it has been erased. With a `refusal` it becomes a dead letter."""
        if not self.waiting or self.waiting[0][1].id != notice_id:
            return
        number, notice = self.waiting.popleft()
        self._count_waiting(notice, -1)
        self._forget(number)
        if refusal:
            self._add(msgspec.structs.replace(notice, reason=refusal))
            if len(self.dead_letters) > DEAD_LETTERS_MAX:
                self._forget(self.dead_letters.popleft()[0])

    def take_dead_letters(self, send_again: bool) -> int:
        letters, self.dead_letters = self.dead_letters, deque()
        for number, notice in letters:
            self._forget(number)
            if send_again:
                self._add(msgspec.structs.replace(notice, reason=""))
        return len(letters)

    def erase(self, namespace: str, entity_ids: frozenset[str] | None) -> int:
        """Take these alarms, or all of the namespace, out of every notice. Returns how many held one."""

        def erased(notice: AlarmNotice) -> AlarmNotice | None:
            unwanted = [
                each
                for each in notice.listed
                if each.alarm.namespace == namespace and (entity_ids is None or each.alarm.id in entity_ids)
            ]
            return notice.without(unwanted) if unwanted else notice

        count, held = 0, self.waiting + self.dead_letters
        self.waiting, self.dead_letters, self._waiting_alarms = deque(), deque(), Counter()
        for number, notice in held:
            left = erased(notice)
            count += left is not notice
            if left is None:
                self._forget(number)
                continue
            if left is not notice:
                self._store(number, left)
            self._hold(number, left)
        summary = self._state.summary
        if summary is not None and (left := erased(summary)) is not summary:
            self._state.summary, count = left, count + 1
            self._changed()
        return count

    def delete(self) -> None:
        self._is_deleted = True
        self._forget(_STATE)
        for number, _ in self.waiting + self.dead_letters:
            self._forget(number)

    def _add_summary_if_due(self) -> None:
        summary = self._state.summary
        if summary is not None and not 0 <= self._gate.clock.now_ms() - summary.at_ms < self._within_ms:
            self._state.summary = None
            self._add(summary)
            self._changed()

    def _wanted_part(self, notice: AlarmNotice) -> AlarmNotice | None:
        unwanted = [each for each in notice.listed if not self._is_wanted(notice.kind, each.alarm)]
        return notice.without(unwanted)

    def _is_wanted(self, kind: NoticeKind, alarm: Alarm) -> bool:
        now = self._standing.get((alarm.namespace, alarm.id))
        if kind == "repeat":
            return now is not None and now.needs_attention
        return now is None or not now.shelved

    def _add_event(self, kind: NoticeKind, alarm: Alarm, at_ms: int, now_ms: int) -> None:
        recent, limit, state = self._recent_ms, self.config.flood.notices_max, self._state
        is_flood = len(recent) == limit and 0 <= now_ms - recent[0] < self._within_ms
        recent.append(now_ms)
        self._changed()
        if state.summary is None and not is_flood and len(self.waiting) < limit:
            self._add(AlarmNotice(str(uuid.uuid4()), kind, at_ms, [ListedAlarm(alarm, 1)]))
            return
        if state.summary is None:
            state.summary = AlarmNotice(str(uuid.uuid4()), "summary", now_ms, [])
        state.summary.gather(alarm)

    def _plan_repeat(self, alarm: Alarm, after_ms: int) -> None:
        """Repeats fall on whole periods after the alarm was raised, so none has to be stored."""
        if not self._every_ms or not alarm.needs_attention or not self.config.match.matches(alarm):
            return
        raised_ms = (instant_or_none(alarm.raised_at) or 0) // 1000
        due_ms = raised_ms + (max(after_ms - raised_ms, 0) // self._every_ms + 1) * self._every_ms
        key = (alarm.namespace, alarm.id)
        queued_ms = self._repeat_ms.get(key)
        self._repeat_ms[key] = due_ms
        if queued_ms != due_ms:
            heapq.heappush(self._repeats, (due_ms, *key))
        if len(self._repeats) > 2 * len(self._repeat_ms) + _REPEATS_PER_STEP:  # as alarms chatter
            self._repeats = sorted((each_ms, *each) for each, each_ms in self._repeat_ms.items())

    def _repeat(self, repeat: _Repeat, now_ms: int) -> None:
        due_ms, key = repeat[0], repeat[1:]
        if self._repeat_ms.get(key) == due_ms:
            del self._repeat_ms[key]
            alarm = self._standing.get(key)
            if alarm is not None and alarm.needs_attention:
                if not self._waiting_alarms[key]:
                    self._add_event("repeat", alarm, now_ms, now_ms)
                self._plan_repeat(alarm, now_ms)
        # Once all are made, the periods that an outage skipped count as made too.
        is_last = not self._repeats or self._repeats[0][0] > now_ms
        self._state.repeated = (now_ms + 1, "", "") if is_last else repeat
        self._changed()

    def _add(self, notice: AlarmNotice) -> None:
        self._number += 1
        self._store(self._number, notice)
        self._hold(self._number, notice)

    def _hold(self, number: int, notice: AlarmNotice) -> None:
        if notice.reason:
            self.dead_letters.append((number, notice))
        else:
            self.waiting.append((number, notice))
            self._count_waiting(notice, 1)

    def _count_waiting(self, notice: AlarmNotice, sign: int) -> None:
        for each in notice.listed:
            key = (each.alarm.namespace, each.alarm.id)
            self._waiting_alarms[key] += sign
            if not self._waiting_alarms[key]:
                del self._waiting_alarms[key]

    def _changed(self) -> None:
        self._gate.before_commit(self._store_state)

    def _store_state(self) -> None:
        if not self._is_deleted:
            self._state.recent_ms = list(self._recent_ms)
            self._store(_STATE, self._state)

    def _store(self, name: int | str, value: AlarmNotice | _State) -> None:
        document = msgspec.to_builtins(value)
        self._documents.put(DOCUMENT_KIND, DEFAULT_NAMESPACE, f"{self.config.id}/{name}", document)

    def _forget(self, name: int | str) -> None:
        self._documents.delete(DOCUMENT_KIND, DEFAULT_NAMESPACE, f"{self.config.id}/{name}")
