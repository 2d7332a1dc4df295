"""Replays a training step as one CUDA graph.

A step of these small networks is thousands of short kernels, which take longer to launch than to run.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from walnut_training.train.loss import NO_TARGET

Step = Callable[[Tensor, Tensor], dict[str, Tensor]]  # from images and targets to the loss's terms

WARM_UP_STEPS = 3  # These run as usual, so that cuDNN picks its kernels and the optimiser makes its state.
MIN_TARGET_ROWS = 1024


class GraphedStep:
    """Wraps a step that never waits for the GPU. Targets are padded, because a graph's shapes are fixed."""

    def __init__(self, step: Step) -> None:
        self._step, self._calls = step, 0
        self._stream = torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        self._calls += 1
        if self._calls <= WARM_UP_STEPS:
            return self._warm_up(images, targets)
        if self._graph is None or len(targets) > len(self._targets):
            self._graph = None  # This frees its memory for the next.
            self._graph = self._capture(images, max(2 * len(targets), MIN_TARGET_ROWS))
        self._images.copy_(images)
        self._targets[: len(targets)] = targets
        self._targets[len(targets) :] = self._padding
        self._graph.replay()
        return {name: term.clone() for name, term in self._terms.items()}

    def _warm_up(self, images: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Runs the step on the stream that will capture it."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            terms = self._step(images, targets)
        torch.cuda.synchronize()
        return terms

    def _capture(self, images: Tensor, target_rows: int) -> torch.cuda.CUDAGraph:
        self._padding = images.new_tensor(NO_TARGET)
        self._images, self._targets = images.clone(), self._padding.repeat(target_rows, 1)
        graph = torch.cuda.CUDAGraph()
        # The loader's thread goes on pinning memory meanwhile, which the default mode forbids.
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._terms = self._step(self._images, self._targets)
        return graph
