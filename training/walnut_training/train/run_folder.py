"""A run's folder: where each stage's files are, and whether a stage may be resumed."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from walnut_edge.common.files import write_whole
from walnut_edge.errors import WalnutError
from walnut_edge.labels.folder import RUN_LOCK
from walnut_training.recipes.recipe import Stage
from walnut_training.train.history import History

# Earlier releases did not record these settings, so a folder that lacks them is taken to match.
_ONCE_UNRECORDED = ("blend_back", "weights")


@dataclass(frozen=True)
class StageFolder:
    run: Path
    name: str

    @property
    def path(self) -> Path:
        return self.run / self.name

    @property
    def weights(self) -> Path:
        return self.path / f"{self.name}.safetensors"

    @property
    def model(self) -> Path:
        return self.path / f"{self.name}.onnx"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def history(self) -> Path:
        """It is written last, so its presence marks the stage as finished."""
        return self.path / "history.json"

    @property
    def started(self) -> bool:
        return self.checkpoint.exists() or self.history.exists()

    def finished_history(self) -> History | None:
        if self.history.exists() and self.weights.exists():
            return History.model_validate_json(self.history.read_bytes())
        return None

    def check_resumable(self, settings: dict[str, Any]) -> None:
        """Records a new stage's settings, and refuses to resume a started one with others."""
        path = self.path / "settings.json"
        if not self.started:
            self.path.mkdir(exist_ok=True)
            write_whole(path, json.dumps(settings, indent=2).encode())
        saved = (
            {"sets": {}} | {key: settings[key] for key in _ONCE_UNRECORDED} | json.loads(path.read_bytes())
        )
        stage_keys = {key: value for key, value in saved.items() if key in Stage.model_fields}
        saved |= Stage.model_validate(stage_keys).model_dump(mode="json")  # fills in newer keys' defaults
        if changed := [key for key, value in settings.items() if saved[key] != value]:
            raise WalnutError(
                f"{self.path} was trained with other {', '.join(changed)}: choose another --out"
            )


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Keeps any other run out of the folder."""
    run.mkdir(parents=True, exist_ok=True)
    with (run / RUN_LOCK).open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WalnutError(f"{run}: another `walnut train` is using this folder") from None
        yield
