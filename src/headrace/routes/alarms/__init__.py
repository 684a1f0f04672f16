"""The `alarm` stage: rules that watch readings, and tell the twins when a condition begins and ends."""
