"""What pruning must bring a network under: a count of operations, or a time measured on this host."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from walnut_edge.detect.runtime import OnnxRuntime
from walnut_training.export.graph import float_graph
from walnut_training.export.quantise import quantise
from walnut_training.nets.network import Network

TIMED_RUNS = 15


@dataclass(frozen=True)
class Budget:
    limit: float
    unit: str
    cost: Callable[[Network], float]


def gflops_budget(limit: float, input_px: int) -> Budget:
    return Budget(limit, "GFLOPs", lambda network: network.gflops(input_px))


def latency_budget(limit_ms: float, input_px: int, precision: str) -> Budget:
    return Budget(limit_ms, "ms", lambda network: latency_ms(network, input_px, precision))


def latency_ms(network: Network, input_px: int, precision: str) -> float:
    """Times the exported graph on one thread. It takes the least CPU time, which load changes least."""
    image = np.random.default_rng(0).integers(0, 256, (1, input_px, input_px, 3), np.uint8)
    graph = float_graph(network)
    if precision == "int8":
        graph = quantise(graph, [image])
    runtime, times_s = OnnxRuntime(graph.SerializeToString(), 1), []
    for _ in range(TIMED_RUNS):
        start = time.thread_time()
        runtime.run(image)
        times_s.append(time.thread_time() - start)
    return 1e3 * min(times_s)
