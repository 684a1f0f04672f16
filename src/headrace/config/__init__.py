"""The config file: its schema, its three syntaxes, and the edgecommons processor's format."""
