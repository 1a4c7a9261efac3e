"""An `on_event` hook that records OpenTelemetry metrics."""

from collections.abc import Callable

from fetchcache.core.events import Event
from fetchcache.errors import missing_extra

try:
    from opentelemetry import metrics
except ModuleNotFoundError as error:
    raise missing_extra("otel") from error


def metrics_hook(provider: metrics.MeterProvider | None = None) -> Callable[[Event], None]:
    """For `Session(on_event=...)`. Keys and hosts are never attributes: they have no end."""
    meter = metrics.get_meter("fetchcache", meter_provider=provider)
    events = meter.create_counter("fetchcache.events", "{event}", "Events, by kind")
    size = meter.create_counter("fetchcache.hit.size", "By", "Bytes that hits didn't fetch")
    time = meter.create_counter("fetchcache.hit.duration", "s", "Fetching time that hits saved")
    tokens = meter.create_counter("fetchcache.stub.tokens", "{token}", "Tokens that stubs saved")
    waited = meter.create_counter("fetchcache.wait.duration", "s", "Time spent waiting for hosts")

    def record(event: Event) -> None:
        where = {"fetchcache.namespace": event.namespace}
        cause = {"error.type": event.error} if event.error else {}
        events.add(1, {"fetchcache.kind": event.kind, **where, **cause})
        if event.kind == "hit":
            size.add(event.size, where)
            time.add(event.seconds, where)
        elif event.kind == "stub":
            tokens.add(event.tokens, where)
        elif event.kind == "wait":
            waited.add(event.seconds, where)

    return record
