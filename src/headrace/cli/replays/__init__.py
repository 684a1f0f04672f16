"""What earlier replays sent, and what is left for this one to send."""
