"""Links to other MQTT brokers: this side is a client there."""
