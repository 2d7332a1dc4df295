"""Runs a model's graph. This is the one place where the device opens ONNX Runtime."""

import os
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from walnut_edge.common.parallel import usable_cores
from walnut_edge.detect.contract import INPUT, OUTPUTS
from walnut_edge.errors import WalnutError


class Runtime(Protocol):
    def run(self, image: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The contract's logits (1, N, classes) and offsets (1, N, 4) for an image (1, H, W, 3)."""


def default_threads() -> int:
    return min(usable_cores(), 4)


class OnnxRuntime:
    """Runs on the CPU, by default on up to four cores. Several threads may call `run` at once."""

    def __init__(self, model: Path | bytes, threads: int | None = None) -> None:
        self._session = open_session(model, threads)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def run(self, image: NDArray[np.uint8]) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        logits, offsets = self._session.run(OUTPUTS, {INPUT: image})
        return logits, offsets


def open_session(model: Path | bytes, threads: int | None = None) -> Any:
    """An `onnxruntime.InferenceSession` on the CPU."""
    if threads is None:
        threads = default_threads()
    if not isinstance(threads, int) or not 1 <= threads <= 256:
        raise WalnutError(f"threads must be a whole number from 1 to 256, not {threads!r}")

    # The official wheels upload telemetry unless this is set before they load.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures arrive as exceptions; the log would repeat them.
    options.enable_mem_pattern = False  # With inputs of many shapes, a block for each takes 15 MB more.
    # Workers spin briefly between layers, and never between frames. Spinning longer is no faster on idle
    # cores, and can double the frame time on busy ones.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, x86 int8 kernels saturate on weights of more than 7 bits. This picks exact kernels.
    # `session.qdqisint8allowed` keeps its default, on for ARM only: x86 signed kernels are far slower.
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        name = model if isinstance(model, Path) else "model"
        cause = " ".join(str(error).rpartition(" failed:")[2].split())
        raise WalnutError(f"{name}: truncated, or not an ONNX model that can run here ({cause})") from error
