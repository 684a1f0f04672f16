"""A cluster on this machine, from the real server programs."""
