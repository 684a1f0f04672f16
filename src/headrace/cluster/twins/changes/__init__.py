"""The change streams in a cluster: one run of offsets over the journals of all shards."""
