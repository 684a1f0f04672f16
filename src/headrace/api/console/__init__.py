"""The web console: static files that use the management API."""
