"""Opens a model file and checks it against the contract."""

import json
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from walnut_edge.common.validation import first_fault
from walnut_edge.detect.contract import (
    FORMAT_VERSION,
    INPUT,
    METADATA_KEY,
    OUTPUTS,
    PAD_VALUE,
    ModelInfo,
    priors,
)
from walnut_edge.detect.runtime import OnnxRuntime, Runtime
from walnut_edge.errors import WalnutError


def open_model(path: Path, threads: int | None) -> tuple[Runtime, ModelInfo]:
    if path.suffix.lower() == ".safetensors":
        raise WalnutError(f"{path}: these are weights for training; `walnut export` makes a model of them")
    runtime = OnnxRuntime(path, threads)
    info = _read_info(runtime.metadata.get(METADATA_KEY), path)
    _check_tensors(runtime, info, path)
    return runtime, info


def _read_info(text: str | None, path: Path) -> ModelInfo:
    if text is None:
        raise WalnutError(
            f"{path}: not a Walnut Edge model (no '{METADATA_KEY}' metadata); use `walnut export`"
        )
    try:
        match fields := json.loads(text):
            case {"format_version": int(version)} if version > FORMAT_VERSION:
                raise WalnutError(
                    f"{path}: model format {version} is newer than {FORMAT_VERSION}; upgrade walnut-edge"
                )
        return ModelInfo.model_validate(fields)
    except json.JSONDecodeError as error:
        raise WalnutError(f"{path}: the model's metadata is not JSON ({error})") from error
    except ValidationError as error:
        raise WalnutError(f"{path}: bad model metadata: {first_fault(error)}") from error


def _check_tensors(runtime: Runtime, info: ModelInfo, path: Path) -> None:
    """Runs a blank image, so that a graph that disagrees with its metadata fails here and not on a frame."""
    height_px, width_px = info.stride_px, 2 * info.stride_px
    try:
        outputs = runtime.run(np.full((1, height_px, width_px, 3), PAD_VALUE, np.uint8))
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise WalnutError(
            f"{path}: the model must map uint8 '{INPUT}' (1, H, W, 3) to {' and '.join(OUTPUTS)} "
            f"({' '.join(str(error).split())})"
        ) from error
    rows = len(priors(info.levels, height_px, width_px))
    for name, output, columns in zip(OUTPUTS, outputs, (len(info.classes), 4), strict=True):
        if output.shape != (1, rows, columns) or output.dtype != np.float32:
            raise WalnutError(
                f"{path}: '{name}' is {output.dtype} {output.shape}, "
                f"but the metadata implies float32 {(1, rows, columns)}"
            )
        if not np.isfinite(output).all():
            raise WalnutError(f"{path}: '{name}' is not finite; the model's weights are damaged")
