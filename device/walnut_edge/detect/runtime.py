"""The one place where the device opens ONNX Runtime."""

import os
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from walnut_edge.common.parallel import usable_cores
from walnut_edge.errors import WalnutError


class Session(Protocol):
    """The part of `onnxruntime.InferenceSession` that the project uses."""

    def run(self, output_names: Any, input_feed: dict[str, NDArray[Any]]) -> list[NDArray[Any]]: ...
    def get_inputs(self) -> list[Any]: ...
    def get_modelmeta(self) -> Any: ...


def default_threads() -> int:
    return min(usable_cores(), 4)


def open_session(model: Path | bytes, threads: int | None = None) -> Session:
    """A CPU session that may be run from several threads. By default it uses up to four cores."""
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
    # Workers spin briefly between layers, and never between frames. Spinning longer is no faster on idle
    # cores, and can double the frame time on busy ones.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Without VNNI, x86 int8 kernels saturate on weights of more than 7 bits; this picks exact ones for those.
    # `session.qdqisint8allowed` keeps its default, on for ARM only: x86 signed kernels are far slower.
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        session: Session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        name = model if isinstance(model, Path) else "model"
        cause = " ".join(str(error).rpartition(" failed:")[2].split())
        raise WalnutError(f"{name}: truncated, or not an ONNX model that can run here ({cause})") from error
    return session
