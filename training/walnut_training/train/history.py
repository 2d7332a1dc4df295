"""What a run records about each stage."""

from typing import Literal

from pydantic import BaseModel

from walnut_edge.detect.contract import Accuracy, ModelInfo


class Epoch(BaseModel):
    losses: dict[str, float]
    seconds: float
    accuracy: Accuracy | None = None


class History(BaseModel):
    format_version: Literal[1] = 1
    epochs: list[Epoch] = []
    start: ModelInfo | None = None  # the model that was fine-tuned, if it came from outside the run
    exported: ModelInfo | None = None
    scored_on: str = ""  # the fingerprint of `val`

    def progress(self, epochs: int) -> str:
        """Formats the last epoch's losses, the time left and any score as one line."""
        last, recent = self.epochs[-1], self.epochs[-10:]
        minutes = sum(epoch.seconds for epoch in recent) / len(recent) * (epochs - len(self.epochs)) / 60
        parts = [f"{name} {value:.3f}" for name, value in last.losses.items()]
        parts.append(f"{last.seconds:.1f} s, {minutes:.0f} min left")
        if last.accuracy:
            parts.append(f"mAP50 {last.accuracy.map50:.1f}")
        return "  ".join(parts)
