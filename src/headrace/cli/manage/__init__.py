"""The commands that look at and steer a running server. They use only its management API."""
