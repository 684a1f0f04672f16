"""How processes talk over NATS: ordered channels, calls, and outboxes that deliver exactly once."""
