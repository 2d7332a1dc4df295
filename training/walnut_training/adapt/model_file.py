"""Exports the adapted model with its threshold."""

import tempfile
from dataclasses import replace
from pathlib import Path

import onnx

from walnut_edge import Detector
from walnut_edge.common.files import write_whole
from walnut_edge.detect.contract import METADATA_KEY, ModelInfo, Precision
from walnut_edge.errors import complain
from walnut_training.adapt.adapt_data import AdaptData, fruit_in
from walnut_training.adapt.threshold import adapted_thresholds
from walnut_training.export.onnx_file import Int8Error, export
from walnut_training.nets.weights import Model
from walnut_training.scoring.evaluate import evaluate


def write_model(
    data: AdaptData, start_threshold: float, precision: Precision | None, model: Model, path: Path
) -> ModelInfo:
    """Writes the file. It states an accuracy only if a person's labels measured it."""
    checked = data.val(data.checked_val)
    # int8 is checked on the training pictures where the held-out ones with a person's labels are too few.
    sample = checked if data.has_enough_checked_val else data.val(data.counted_train)
    checked_on = replace(data.main, train=data.counted_train or data.checked_train, val=sample)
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

    threshold = adapted_thresholds(detector, data, start_threshold).overall
    accuracy = evaluate(detector, checked).accuracy(threshold) if fruit_in(checked.examples) else None
    info = detector.info.model_copy(update={"threshold": threshold, "accuracy": accuracy})
    onnx.helper.set_model_props(graph, {METADATA_KEY: info.model_dump_json()})
    write_whole(path, graph.SerializeToString())
    return info
