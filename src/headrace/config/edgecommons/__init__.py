"""The edgecommons telemetry processor's config, translated into ours. Nothing else knows its spelling."""

from headrace.config.edgecommons.translation import translate

__all__ = ["translate"]
