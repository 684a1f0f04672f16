"""A message inside a route, and how stages read its keys, values and samples."""
