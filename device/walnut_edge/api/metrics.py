"""The pipeline's record, for Prometheus."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from walnut_edge.common.board import temperature_c
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.pipeline.snapshot import Findings
from walnut_edge.pipeline.stats import LATENCY_BOUNDS_S


def exposition(pipeline: Pipeline, max_age_ms: float) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_PipelineCollector(pipeline, max_age_ms))
    return generate_latest(registry)


class _PipelineCollector(Collector):
    def __init__(self, pipeline: Pipeline, max_age_ms: float) -> None:
        self._pipeline, self._max_age_ms = pipeline, max_age_ms

    def collect(self) -> Iterator[Metric]:
        record, snapshot = self._pipeline.record, self._pipeline.snapshot
        look, outcome, rates = snapshot.look, snapshot.outcome, record.rates()
        ready = snapshot.fault(self._max_age_ms) is None
        fruit = len(outcome.found) if ready and isinstance(outcome, Findings) else None
        gauges = (
            ("ready", "1 if a result can be served", float(ready)),
            ("source_live", "1 if the source is live", float(self._pipeline.source.live)),
            ("detections", "Fruit in the newest result; absent while there is none to serve", fruit),
            ("frame_age_seconds", "Age of the newest frame", look.age_ms() / 1000 if look else None),
            ("frame_brightness", "Mean grey level, 0 to 255", look.fitness["brightness"] if look else None),
            ("frame_sharpness", "Sharpness, 0 to 1", look.fitness["sharpness"] if look else None),
            ("temperature_celsius", "Temperature of the processor", temperature_c()),
        )
        for name, meaning, value in gauges:
            if value is not None:
                yield GaugeMetricFamily(f"walnut_{name}", meaning, value)
        yield CounterMetricFamily("walnut_frames", "Frames analysed", rates.frames)
        yield CounterMetricFamily("walnut_dropped_frames", "Frames passed over", rates.dropped_frames)
        faults = CounterMetricFamily("walnut_faults", "Faults, by cause", labels=["code"])
        for code, count in record.fault_counts.copy().items():
            faults.add_metric([code.value], count)
        yield faults
        buckets = zip([*map(str, LATENCY_BOUNDS_S), "+Inf"], accumulate(record.latency_counts), strict=True)
        yield HistogramMetricFamily(
            "walnut_latency_seconds", "From capture to result", list(buckets), record.latency_sum_s
        )
