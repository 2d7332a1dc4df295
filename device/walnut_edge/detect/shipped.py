"""The models that come with the package."""

from pathlib import Path
from typing import Final

from walnut_edge.errors import WalnutError

DEFAULT_MODEL: Final = "gdad"
PI_MODELS: Final = ("gdad", "gdad-fast")  # w-yolo is for a workstation.
MODELS_DIR: Final = Path(__file__).parents[1] / "models"


def shipped_models() -> list[str]:
    return sorted(path.stem for path in MODELS_DIR.glob("*.onnx"))


def is_shipped(model: str) -> bool:
    """Says whether a name is a shipped model's. The default always is, so a lost file is reported as such."""
    return model in (DEFAULT_MODEL, *shipped_models())


def find_model(model: str | Path) -> Path:
    """The file of a shipped name, or the file given."""
    names = shipped_models()
    if model in names:
        return MODELS_DIR / f"{model}.onnx"
    if not Path(model).is_file():
        raise WalnutError(
            f"model '{model}' is neither a file nor a shipped model ({', '.join(names) or 'none'})"
        )
    return Path(model)
