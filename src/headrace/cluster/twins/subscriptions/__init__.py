"""Subscriptions in a cluster. The coordinator defines them, and each shard notifies of its own entities."""
