"""Who may define a route, which files it may read, and which devices a publisher may speak for."""
