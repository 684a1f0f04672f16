"""Subscriptions (5.8): which changes are wanted, and how word of them reaches the subscriber."""
