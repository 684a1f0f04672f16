"""What has become of a route's messages since the server started."""


class Counters:
    def __init__(self) -> None:
        self.taken = 0  # moved from its queue into its pipeline
        self.published = 0  # local and northbound
        self.stream_appends = 0
        self.twin_writes = 0
        self.publish_failures = 0
        self.dead_letters = 0
        self.overflowed = 0  # dropped at a full queue
        self.skipped = 0  # dropped while paused
        self.echoes = 0  # the processor's own output

    def add(self, other: "Counters") -> None:
        self.taken += other.taken
        self.published += other.published
        self.stream_appends += other.stream_appends
        self.twin_writes += other.twin_writes
        self.publish_failures += other.publish_failures
        self.dead_letters += other.dead_letters
        self.overflowed += other.overflowed
        self.skipped += other.skipped
        self.echoes += other.echoes
