"""`/healthz` for a load balancer, and `/metrics` for Prometheus."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CollectorRegistry, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from starlette.types import Scope

from scenebook.errors import ForbiddenError, StoreError
from scenebook.features.usage.counts import Total, scene_totals
from scenebook.prompts.read_scope import current_read_scope
from scenebook.runtime.registry import Registry, database_of
from scenebook.runtime.worker import Worker

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 5)
_COUNTERS = {
    "checks": "Times that the database was asked whether anything had changed.",
    "refreshes": "Times that changes were loaded.",
    "failed_checks": "Checks that failed.",
    "where_near_misses": "Reads with a `where` key that is spelt nearly as a variant's.",
    "outages": "Times that the database stopped answering.",
}
_SCENE_COUNTERS = {
    "renders": "Renders that used the scene, in every process that counts.",
    "errors": "Renders of the scene that failed, in every process that counts.",
}
_COUNTS_SECONDS = 1

router = APIRouter(tags=["monitoring"])


class _SceneCounts:
    """Reads each scene's totals on a thread, so that a slow database cannot hold up a scrape."""

    def __init__(self, registry: Registry) -> None:
        self._database = database_of(registry, "/metrics")
        self._worker = Worker()
        self._reading: Future[dict[str, Total]] | None = None
        self._last: dict[str, Total] = {}

    def read(self) -> dict[str, Total]:
        """Return each scene's totals, or the last ones read if the database is slow or down."""
        reading = self._reading or self._worker.submit(lambda: scene_totals(self._database))
        self._reading = reading
        with suppress(TimeoutError, StoreError):
            self._last = reading.result(_COUNTS_SECONDS)
        if reading.done():
            self._reading = None
        return self._last


class Metrics:
    """Collects request times and the registry's health for Prometheus.

    A request's labels hold its route's pattern, so that callers cannot add to their number.
    """

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._counts = _SceneCounts(registry)
        self.collectors = CollectorRegistry()
        self.collectors.register(self)
        self._seconds = Histogram(
            "scenebook_http_request_duration_seconds",
            "Time to answer a request.",
            ("method", "route", "status"),
            buckets=_BUCKETS,
            registry=self.collectors,
        )
        self._series: dict[tuple[str, str, int], Any] = {}

    def record(self, scope: Scope, status: int, seconds: float) -> None:
        """Note how long one request took."""
        route = scope["route"]
        known = scope["method"] in (getattr(route, "methods", None) or ())
        key = (scope["method"], route.path_format, status) if known else ("", "", status)
        if key not in self._series:
            self._series[key] = self._seconds.labels(*key)
        self._series[key].observe(seconds)

    def collect(self) -> Iterator[Metric]:
        """Yield the metrics of the registry's health and of each scene's use, for one scrape."""
        health = self._registry.health()
        answering = health.age is not None and health.last_error is None
        for name, meaning, value in (
            ("database_up", "1 if the last check of the database succeeded.", answering),
            ("release", "The release that is being served.", health.release),
            ("age_seconds", "Time since the last check that succeeded.", health.age),
            ("broken_scenes", "Scenes whose live version does not compile.", len(health.broken)),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"scenebook_{name}", meaning, value)
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"scenebook_{name}", meaning, health.counters[name])
        if dropped := health.counters.get("usage_dropped"):
            meaning = "Renders and outcomes that this server could not write."
            yield CounterMetricFamily("scenebook_usage_dropped", meaning, dropped)
        if dropped := health.counters.get("calls_dropped"):
            meaning = "Calls, with their replies and outcomes, that this server could not keep."
            yield CounterMetricFamily("scenebook_calls_dropped", meaning, dropped)
        counts = self._counts.read() if answering else {}
        for name, meaning in _SCENE_COUNTERS.items():
            family = CounterMetricFamily(f"scenebook_scene_{name}", meaning, labels=["scene"])
            for scene, count in counts.items():
                family.add_metric([scene], getattr(count, name))
            yield family


@router.head("/healthz", include_in_schema=False)  # how many uptime checks ask
@router.get("/healthz", openapi_extra={"security": []})
def healthz(request: Request) -> Response:
    """Report `ok`; `degraded` while serving through an outage or a broken scene; or 503 `down`."""
    health = request.app.state.registry.health()
    if health.age is None:
        return JSONResponse({"status": "down"}, 503)
    return JSONResponse({"status": "ok" if health.ok else "degraded"})


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    """Report request times, the registry's health and each scene's use, for Prometheus."""
    if current_read_scope():
        raise ForbiddenError("The metrics cover every tenant. Use a token with no selector.")
    encode, media_type = choose_encoder(request.headers.get("accept", ""))
    return Response(encode(request.app.state.metrics.collectors), media_type=media_type)
