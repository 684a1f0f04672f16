"""/metrics, for Prometheus."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Final

from headrace.access.principal import Principal
from headrace.api.management.figures import METRICS, PREFIX, QUEUE_LABELS, Figures, Source, gather
from headrace.api.management.framework import ManagementApi, ManagementCall
from headrace.core.imports import import_in_thread
from headrace.wires.http.messages import Response

if TYPE_CHECKING:
    from prometheus_client import Metric

_TEXT_FORMAT: Final = "text/plain; version=0.0.4; charset=utf-8"


class _Collector:
    def __init__(self, figures: Figures, principal: Principal) -> None:
        self._principal = principal
        self._figures = figures

    def collect(self) -> "Iterator[Metric]":
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for name, metric in METRICS.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(PREFIX + name, metric.help, labels=metric.labels)
            for labels, value in self._figures.by_name[name].items():
                if metric.labels != QUEUE_LABELS or self._principal.may(
                    "read", labels[0], "queue", labels[1]
                ):
                    family.add_metric(labels, value)
            yield family


def add_metrics(api: ManagementApi, sources: Sequence[Source]) -> None:
    @api.route("GET", "/metrics", per_namespace=False, media={"text/plain": str}, root="")
    async def get_metrics(call: ManagementCall) -> Response:
        """Every metric, in Prometheus's text format."""
        await import_in_thread("prometheus_client.core")  # a server that nobody scrapes never loads it
        from prometheus_client import generate_latest

        return Response(
            200,
            generate_latest(_Collector(await gather(sources), call.principal)),
            {"Content-Type": _TEXT_FORMAT},
        )
