"""Where the output of a route goes."""
