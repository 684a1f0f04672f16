"""Alarms as entities, and their life cycle. The rules that raise them are in `routes.alarms`."""
