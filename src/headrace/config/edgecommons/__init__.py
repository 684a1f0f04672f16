"""The edgecommons telemetry processor's config, translated into ours. Nothing else knows its spelling.

In this package and in `cli/edgecommons`, `original` is the config in its edgecommons form.
"""

from headrace.config.edgecommons.translation import translate

__all__ = ["translate"]
