"""Distributed operations (4.3.6): requests that also reach the registered context sources."""
