"""The payload formats that a route can read. `routes/decoding.py` has their table."""
