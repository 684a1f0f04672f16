"""Retained messages, and their delivery to new subscriptions."""
