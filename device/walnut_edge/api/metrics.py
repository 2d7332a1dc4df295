"""`GET /metrics`: the pipeline's statistics in Prometheus's text format."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from walnut_edge.common.board import temperature_c
from walnut_edge.pipeline.pipeline import Pipeline
from walnut_edge.pipeline.snapshot import FrameResult


def render_metrics(pipeline: Pipeline, max_age_ms: float) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_PipelineCollector(pipeline, max_age_ms))
    return generate_latest(registry)


class _PipelineCollector(Collector):
    def __init__(self, pipeline: Pipeline, max_age_ms: float) -> None:
        self._pipeline, self._max_age_ms = pipeline, max_age_ms

    def collect(self) -> Iterator[Metric]:
        stats, snapshot = self._pipeline.stats, self._pipeline.snapshot
        info, outcome, rates = snapshot.info, snapshot.outcome, stats.rates()
        ready = snapshot.fault(self._max_age_ms) is None
        fruit = len(outcome.found) if ready and isinstance(outcome, FrameResult) else None
        gauges = (
            ("ready", "1 if a result can be served", float(ready)),
            ("source_live", "1 if the source is live", float(self._pipeline.source.live)),
            ("detections", "Fruit in the newest result; absent while there is none to serve", fruit),
            ("frame_age_seconds", "Age of the newest frame", info.frame_age_ms() / 1000 if info else None),
            ("frame_brightness", "Mean grey level, 0 to 255", info.quality["brightness"] if info else None),
            ("frame_sharpness", "Sharpness, 0 to 1", info.quality["sharpness"] if info else None),
            ("temperature_celsius", "Temperature of the processor", temperature_c()),
        )
        for name, meaning, value in gauges:
            if value is not None:
                yield GaugeMetricFamily(f"walnut_{name}", meaning, value)
        yield CounterMetricFamily("walnut_frames", "Frames analysed", rates.frames)
        yield CounterMetricFamily("walnut_dropped_frames", "Frames passed over", rates.dropped_frames)
        faults = CounterMetricFamily("walnut_faults", "Faults, by cause", labels=["code"])
        for code, count in stats.fault_counts.copy().items():
            faults.add_metric([code.value], count)
        yield faults
        for histogram in stats.latency_histogram().collect():
            # The library adds a `_created` series, which none of the other metrics has.
            histogram.samples = [each for each in histogram.samples if not each.name.endswith("_created")]
            yield histogram
