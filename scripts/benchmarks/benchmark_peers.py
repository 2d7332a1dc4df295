#!/usr/bin/env python3
"""`walnut bench`, with YOLO26n on ONNX Runtime, OpenVINO and NCNN taking turns beside this project's models.

Each peer has this project's letterbox and NMS, and its runtime's own way of turning bytes into floats.
"""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from time import perf_counter
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge import Detector
from walnut_edge.bench.timing import Detect
from walnut_edge.commands import bench
from walnut_edge.detect.detections import Detections, Timings
from walnut_edge.detect.letterbox import letterbox, to_source
from walnut_edge.detect.nms import nms
from walnut_edge.detect.runtime import open_session
from walnut_edge.errors import WalnutError

THRESHOLD, NMS_IOU = 0.25, 0.7

# From padded BGR bytes to (5, N): centre x, centre y, width, height and score.
Network = Callable[[NDArray[np.uint8]], NDArray[Any]]


def on_onnxruntime(model: Path, threads: int) -> Network:
    session = open_session(model, threads)
    (image,) = session.get_inputs()
    planes = np.empty(image.shape, np.float32)

    def run(bgr: NDArray[np.uint8]) -> NDArray[Any]:
        for plane, channel in zip(planes[0], reversed(cv2.split(bgr)), strict=True):
            np.multiply(channel, np.float32(1 / 255), out=plane, dtype=np.float32)
        return np.asarray(session.run(None, {image.name: planes})[0][0])

    return run


def on_openvino(model: Path, threads: int) -> Network:
    import openvino as ov  # type: ignore[import-not-found]

    core = ov.Core()
    steps = ov.preprocess.PrePostProcessor(core.read_model(model))
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).reverse_channels().scale(255.0)
    # In latency mode OpenVINO would leave a core's second hardware thread idle, and pin its caller.
    options = {"INFERENCE_NUM_THREADS": threads, "ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
    compiled = core.compile_model(steps.build(), "CPU", {"PERFORMANCE_HINT": "LATENCY", **options})
    request = compiled.create_infer_request()
    return lambda bgr: request.infer([bgr[None]], share_inputs=True, share_outputs=True)[0][0]


def on_ncnn(model: Path, threads: int) -> Network:
    import ncnn  # type: ignore[import-not-found]

    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    if net.load_param(str(model.with_suffix(".param"))) or net.load_model(str(model.with_suffix(".bin"))):
        raise WalnutError(f"NCNN cannot load the files beside {model}")

    def run(bgr: NDArray[np.uint8]) -> NDArray[Any]:
        planes = ncnn.Mat.from_pixels(bgr, ncnn.Mat.PixelType.PIXEL_BGR2RGB, bgr.shape[1], bgr.shape[0])
        planes.substract_mean_normalize([], [1 / 255] * 3)
        with net.create_extractor() as extractor:
            extractor.input("in0", planes)
            return np.array(extractor.extract("out0")[1])

    return run


def open_peer(folder: Path, runtime: Callable[[Path, int], Network], threads: int) -> Detect:
    @cache
    def network(height_px: int, width_px: int) -> Network:
        model = folder / f"yolo26n-{width_px}x{height_px}.onnx"
        if not model.is_file():
            raise WalnutError(f"{model} is missing: run export_peers.py, and use square or 16:9 frames")
        return runtime(model, threads)

    def detect(bgr: NDArray[np.uint8]) -> Detections:
        marks_s = [perf_counter()]
        canvas, fitted_px = letterbox(bgr, 640, 32)
        marks_s.append(perf_counter())
        output = network(*canvas.shape[:2])(canvas)
        marks_s.append(perf_counter())
        found = output[:, output[4] >= THRESHOLD]
        found = found[:, np.argsort(-found[4])]
        corners = np.concatenate((found[:2] - found[2:4] / 2, found[:2] + found[2:4] / 2), dtype=np.float32).T
        boxes = to_source(corners, fitted_px, (bgr.shape[1], bgr.shape[0]))
        marks_s.append(perf_counter())
        kept = nms(boxes, NMS_IOU)
        marks_s.append(perf_counter())
        timings = Timings(*(1e3 * np.diff(marks_s)).tolist())
        return Detections(boxes[kept], found[4, kept], np.zeros_like(kept), timings=timings)

    return detect


def open_baseline(model: Path, threads: int) -> Detect:
    """One of this project's models in a single pass, as the paper runs YOLOv5s."""
    detector = Detector(model, threads)

    def detect(bgr: NDArray[np.uint8]) -> Detections:
        start = perf_counter()
        found = detector.detect_once(bgr, detector.info.input_px, detector.info.threshold)
        rest_ms = 1e3 * (perf_counter() - start) - found.timings.total_ms
        return replace(found, timings=replace(found.timings, nms_ms=rest_ms))

    return detect


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, metavar="DIR", help="what export_peers.py wrote")
    parser.add_argument(
        "--baseline", type=Path, metavar="FILE", help="YOLOv5s, timed without the coarse pass"
    )
    bench.add_arguments(parser)
    args = parser.parse_args()
    runtimes = {"onnxruntime": on_onnxruntime, "openvino": on_openvino, "ncnn": on_ncnn}
    peers: dict[str, Callable[[int], Detect]] = {
        f"yolo26n-{name}": partial(open_peer, args.peers, on) for name, on in runtimes.items()
    }
    if args.baseline:
        peers[args.baseline.stem] = partial(open_baseline, args.baseline)
    return bench.run(args, peers)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WalnutError as error:
        sys.exit(str(error))
