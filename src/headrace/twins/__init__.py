"""The NGSI-LD context broker: its rules, free of HTTP and SQL."""
