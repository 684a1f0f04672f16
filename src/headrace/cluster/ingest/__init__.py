"""MQTT publishes go from the front that received them straight into the partitions' streams.

The broker gets only those that something besides a route wants.
"""
