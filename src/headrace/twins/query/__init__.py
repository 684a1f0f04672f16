"""The query languages: parsers, and plain evaluators over the stored model."""
