"""Exports the adapted model, with a threshold that holds on new pictures."""

import tempfile
from dataclasses import replace
from pathlib import Path

import onnx

from walnut_edge import Detector
from walnut_edge.common.files import write_whole
from walnut_edge.detect.contract import METADATA_KEY, ModelInfo, Precision
from walnut_edge.errors import complain
from walnut_training.adapt.adapt_data import AdaptData, fruit_in
from walnut_training.export.onnx_file import Int8Error, export
from walnut_training.nets.weights import Model
from walnut_training.scoring.evaluate import evaluate
from walnut_training.scoring.tally import choose_threshold, count_matching_threshold

ENOUGH_CHECKED_FRUIT = 100  # So many held-out fruit with a person's labels choose the threshold alone.


def val_chooses_threshold(data: AdaptData) -> bool:
    """Whether a person's held-out labels choose the threshold. If not, the training pictures' count does."""
    return not data.counted or fruit_in(data.checked_val) >= ENOUGH_CHECKED_FRUIT


def write_model(
    data: AdaptData, start_threshold: float, precision: Precision | None, model: Model, path: Path
) -> ModelInfo:
    """Writes the file. It states an accuracy only if a person's labels measured it."""
    checked = data.val(data.checked_val)
    deciding = checked if val_chooses_threshold(data) else data.val(data.counted)
    checked_on = replace(data.main, train=data.counted or data.checked_train, val=deciding)
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, path.name)
        try:
            export(model, checked_on, draft, precision or "int8")
        except Int8Error:
            if precision:
                raise
            complain("int8 costs the new model too much accuracy, so it is exported in fp32, which is slower")
            export(model, checked_on, draft, "fp32")
        detector, graph = Detector(draft, threads=1), onnx.load(draft)

    result = evaluate(detector, deciding)
    rule = choose_threshold if deciding is checked else count_matching_threshold
    threshold, accuracy = rule(result.tally(), start_threshold), None
    if fruit_in(checked.examples):
        accuracy = (result if deciding is checked else evaluate(detector, checked)).accuracy(threshold)
    info = detector.info.model_copy(update={"threshold": threshold, "accuracy": accuracy})
    onnx.helper.set_model_props(graph, {METADATA_KEY: info.model_dump_json()})
    write_whole(path, graph.SerializeToString())
    return info
