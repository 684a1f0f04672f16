"""The steps of a pipeline. They do no I/O, and are handed their clock."""
