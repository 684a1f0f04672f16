"""Other brokers' files, as a config of ours. What has no equal is listed, and grants nothing."""
