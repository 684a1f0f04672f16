"""Entities, their values, names and times, JSON-LD, and how they are read and rendered."""
