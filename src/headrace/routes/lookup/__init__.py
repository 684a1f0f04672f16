"""The `lookup` stage, and how it reads twins."""
