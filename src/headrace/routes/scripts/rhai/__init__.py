"""A compiler from Rhai to Python closures. What it does not implement, it refuses at load."""
