"""Implementations of the storage protocols that the broker, routes, sinks and twins define."""
