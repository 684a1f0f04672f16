"""Reads sensor recordings, CSV or JSON Lines, as people save them."""
