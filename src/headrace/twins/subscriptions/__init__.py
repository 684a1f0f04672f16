"""Subscriptions (5.8): matching changes, and delivering notifications."""
