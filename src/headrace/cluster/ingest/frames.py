"""The channel between a front and the broker. A frame is its kind, and then what its comment lists."""

from typing import Final

SERVICE: Final = "ingest"

# From the broker. The first three are confirmed by their version.
TABLE: Final = 0  # version, the routes, the filters of other receivers; or None and the routes' filters
FILTERS: Final = 1  # version, filters that were added, filters that were removed
TAPS: Final = 2  # version, whether anyone watches publishes, whether anyone traces them
RENEWED: Final = 3  # until when the front may use the table, by its own clock
FORWARDED: Final = 4  # batch, refusals by row, or None if nobody knows what became of it
MARK: Final = 5  # token, the producer's mark, its generation or 0 if it is refused
HOLD: Final = 6  # connection, and 1 to hold it or -1 to let it go on

# From a front.
CONFIRM: Final = 7  # version
RENEW: Final = 8  # time, each partition's progress, by namespace the publishes that the broker did not see
FORWARD: Final = 9  # batch, the last batch whose answer came, whether it is a resend, rows
FIND_MARK: Final = 10  # token, namespace, user, producer id
REACHED: Final = 11  # for each producer: token, namespace, user, id, generation, sequence
