"""The edgecommons `prometheus` metric target: the latest value of each measure."""

import json
import logging
import re
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from prometheus_client.core import GaugeMetricFamily

from headrace.wires.http.messages import Request, Response


class Gauges(logging.Handler):
    """Reads the metric log, where each record is one metric in CloudWatch's embedded format."""

    def __init__(self) -> None:
        super().__init__()
        self._latest: dict[str, dict[tuple[tuple[str, str], ...], float]] = {}  # by name, then by labels

    def emit(self, record: logging.LogRecord) -> None:
        metric = json.loads(record.getMessage())
        (directive,) = metric["_aws"]["CloudWatchMetrics"]
        labels = tuple((name, metric[name]) for name in directive["Dimensions"][0])
        for measure in directive["Metrics"]:
            name = re.sub(r"[^a-z0-9_]|^(?=\d)", "_", f"{directive['Namespace']}_{measure['Name']}".lower())
            self._latest.setdefault(name, {})[labels] = metric[measure["Name"]]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for name, series in self._latest.items():
            family = GaugeMetricFamily(name, "The latest value of this measure.")
            for labels, value in series.items():
                family.add_sample(name, dict(labels), value)
            yield family

    async def scrape(self, request: Request) -> Response:
        return Response(200, generate_latest(self), {"Content-Type": CONTENT_TYPE_LATEST})
