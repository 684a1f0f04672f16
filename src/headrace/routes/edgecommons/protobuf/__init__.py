"""The edgecommons protobuf envelope: its schema, and its projections to and from plain data."""
