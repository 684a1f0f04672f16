"""The file sink: Parquet or Avro, with each record in exactly one file."""
