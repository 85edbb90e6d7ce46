"""The monitor's Prometheus metrics."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gpuinvariants.errors import InputError
from gpuinvariants.io.schemas import MonitorStateRecord
from gpuinvariants.monitoring.state import build_status

# Help texts by key of `MonitorStatus`.
_GAUGES = {
    "backlog_samples": "Complete samples that wait or are being analysed",
    "seconds_a_stack": "Elapsed seconds per stack of the last sample",
    "budget_seconds_a_stack": "The last sample's duration (by default an hour) divided by its stack count",
    "failing_samples": "Samples whose last attempt failed",
    "last_sample_age_seconds": "Seconds since the end of the newest sample that has a result",
    "last_sample_rejected_share": "The fraction of that sample's grains that the model rejected",
    "outdated_samples": "Samples that changed in the inbox, and whose result cannot be redone",
}
_COUNTERS = {
    "samples": "Samples finished",
    "stacks": "Stacks analysed",
    "stacks_left_out": "Stacks that were broken or uncountable",
    "failures": "Attempts at a sample that failed",
}


@dataclass(eq=False)
class _StateCollector:
    """Reads the live state at each scrape."""

    state: MonitorStateRecord

    def collect(self) -> Iterator[Metric]:
        status: Mapping[str, object] = build_status(self.state, running=True)
        for metric_family, help_texts in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, help_text in help_texts.items():
                value = status[name]
                if isinstance(value, int | float):  # None until the first sample has finished
                    yield metric_family(f"gpuinvariants_{name}", help_text, value)


@contextmanager
def serve_metrics(state: MonitorStateRecord, port: int, address: str) -> Iterator[None]:
    """Serve `state` and the process's resource use over HTTP, from a background thread."""
    registry = CollectorRegistry()
    registry.register(_StateCollector(state))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, address, registry)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Metrics cannot be served on {address}:{port} ({error}). "
            "Change metrics_port (--metrics-port) or metrics_address (--metrics-address)."
        ) from error
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
