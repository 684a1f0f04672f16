"""What routes store: their definitions, and their stages' state and timers."""
