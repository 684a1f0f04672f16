"""First drafts of routes, which a user then edits."""
