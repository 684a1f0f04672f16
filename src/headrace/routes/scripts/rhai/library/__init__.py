"""The functions and methods that scripts can call."""
