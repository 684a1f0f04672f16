"""The context registry (5.9 to 5.12): which sources hold what."""
