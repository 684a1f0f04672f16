"""Sinks in another system, which get each record at least once and with a stable id."""
