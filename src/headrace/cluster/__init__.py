"""Cluster mode: each node is a front and its workers, joined by NATS. docs/cluster.md has the picture."""
