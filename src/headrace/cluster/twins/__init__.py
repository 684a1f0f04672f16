"""The twins in shards: each partition has one, and the unit `twins` coordinates them."""
