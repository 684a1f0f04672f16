"""The payload formats that a route can read. `routes/formats/decoding.py` has their table."""
