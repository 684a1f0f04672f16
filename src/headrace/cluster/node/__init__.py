"""A node's own process: its listeners, its health, and the workers that it keeps running."""
