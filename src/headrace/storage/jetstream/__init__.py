"""The broker's journal, its snapshots and the cluster's leases, on NATS JetStream."""
