"""Routes run apart from the live ones: users' tests, previews and recomputation."""
