"""Routes split by key: the broker deals messages to partitions, whose effects come back by conveyors."""
