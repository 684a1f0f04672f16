"""The edgecommons telemetry processor's config, translated into ours. Nothing else knows its spelling."""

from headrace.config.processor_format.translation import translate

__all__ = ["translate"]
