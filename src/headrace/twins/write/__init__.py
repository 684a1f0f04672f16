"""Validate, then apply: the only code that changes a twin."""
