"""The models that come with the package."""

from pathlib import Path
from typing import Final

from walnut_edge.errors import WalnutError

DEFAULT_MODEL: Final = "gdad"
MODELS_DIR: Final = Path(__file__).parents[1] / "models"


def shipped_models() -> list[str]:
    return sorted(path.stem for path in MODELS_DIR.glob("*.onnx"))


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
