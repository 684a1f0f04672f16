"""Lua 5.4 in a sandbox, with one interpreter for each script."""
