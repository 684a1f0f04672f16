"""The retry policy of every link: a bridge, a sink, or a subscription's endpoint.

Each attempt has a time limit. A failure is an outage, and is retried without end, unless the other side
shows that one message is at fault: that one becomes a dead letter. `stalls.py` raises the alarm.
"""

import random
from typing import Final, NamedTuple

_DOUBLINGS_MAX: Final = 32
_JITTER: Final = 0.25


class BackOff(NamedTuple):
    first_ms: int
    longest_ms: int

    def wait_ms(self, failures_in_a_row: int) -> int:
        """Doubles with each failure. The jitter spreads out the retries of links that failed together."""
        doubled_ms = self.first_ms << min(max(failures_in_a_row - 1, 0), _DOUBLINGS_MAX)
        return round(min(doubled_ms, self.longest_ms) * random.uniform(1 - _JITTER, 1))
