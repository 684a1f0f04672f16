"""Snapshots (4.3.7, 5.16): copies of what some queries found, each in a hidden namespace of its own."""
