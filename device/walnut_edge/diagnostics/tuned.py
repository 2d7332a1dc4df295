"""What `walnut tune` chose, kept in tuned/ beside the config.

A choice is filed under the model's contents, the runtime's version and the processor. So it never outlives
an upgrade, a change of model or a move of the SD card, and the daemon then runs as if it had not been tuned.
"""

import hashlib
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from walnut_edge.common.files import sha256, write_whole
from walnut_edge.common.parallel import usable_cores

Variant = Literal["original", "signed"]


class _Record(BaseModel):
    threads: int = Field(ge=1, le=64)
    variant_sha256: str | None  # None keeps the original file.


@dataclass(frozen=True)
class Tuning:
    model: Path
    threads: int


def load_tuning(config: Path, model: Path) -> Tuning | None:
    """Returns the choice for this model on this device, or None if there is no sound one."""
    try:
        stem = _stem(config, model)
        record = _Record.model_validate_json(stem.with_suffix(".json").read_bytes())
        if record.variant_sha256 is None:
            return Tuning(model, record.threads)
        variant = stem.with_suffix(".onnx")
        return Tuning(variant, record.threads) if sha256(variant) == record.variant_sha256 else None
    except (OSError, ValidationError):
        return None


def save_tuning(config: Path, model: Path, threads: int, variant: bytes | None) -> None:
    stem = _stem(config, model)
    if not stem.parent.exists():
        stem.parent.mkdir()
        stem.parent.chmod(0o755)  # The service is another user, so the umask must not hide the folder.
    if variant:
        write_whole(stem.with_suffix(".onnx"), variant, service_mode=0o644)
    record = _Record(threads=threads, variant_sha256=hashlib.sha256(variant).hexdigest() if variant else None)
    write_whole(stem.with_suffix(".json"), record.model_dump_json().encode(), service_mode=0o644)


def _stem(config: Path, model: Path) -> Path:
    facts = sha256(model), metadata.version("onnxruntime"), platform.machine(), usable_cores()
    return config.absolute().parent / "tuned" / hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
