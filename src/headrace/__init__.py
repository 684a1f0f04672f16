"""A message broker, stream processor and NGSI-LD context broker that share one commit."""
