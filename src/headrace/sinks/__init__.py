"""Sinks deliver a broker stream, in order, to files, Kafka or Kinesis."""
