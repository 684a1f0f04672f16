"""The broker's stored form: what each commit writes, and recovery from it."""
