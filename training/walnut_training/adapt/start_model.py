"""The model that is to be adapted, as its user runs it today."""

from dataclasses import dataclass
from pathlib import Path

from walnut_edge import Detector
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.runtime import OnnxRuntime
from walnut_edge.errors import WalnutError
from walnut_training.export.graph import float_graph
from walnut_training.export.onnx_file import model_info
from walnut_training.nets.weights import ModelSpec, find_weights, load_weights, read_spec
from walnut_training.scoring.tally import USUAL_THRESHOLD


@dataclass(frozen=True)
class StartModel:
    name: str  # a shipped name, or the absolute path of the weights
    spec: ModelSpec
    detector: RuntimeDetector
    own_threshold: float | None  # Weights have none unless their exported file is beside them.

    @property
    def threshold(self) -> float:
        return self.own_threshold or USUAL_THRESHOLD


def open_start_model(name_or_path: str) -> StartModel:
    weights = find_weights(name_or_path)
    spec, exported = read_spec(weights), weights.with_suffix(".onnx")
    if spec.network == "teacher":
        raise WalnutError(
            f"{name_or_path} is a teacher, which cannot be exported: adapt a model such as gdad"
        )
    name = str(weights.resolve()) if weights == Path(name_or_path) else name_or_path
    if exported.is_file():
        detector = Detector(exported, threads=1)
        return StartModel(name, spec, detector, detector.info.threshold)
    model = load_weights(weights)
    runtime = OnnxRuntime(float_graph(model.network).SerializeToString(), threads=1)
    return StartModel(name, spec, RuntimeDetector(runtime, model_info(model, weights.stem, "fp32")), None)
