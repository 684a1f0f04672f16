"""Tells people about alarms, by webhook or through Apprise."""
