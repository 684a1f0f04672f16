"""The management API. Each group of resources needs only the part of the server that owns it."""
