"""Sparkplug B, decoded into one signal update for each metric."""
