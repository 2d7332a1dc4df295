#!/usr/bin/env python3
"""`walnut bench`, with YOLO26n on ONNX Runtime, OpenVINO and NCNN taking turns beside this project's models.

Each peer has this project's letterbox and NMS, and its runtime's own way of turning bytes into floats.
Unless --no-sensor is given, it ends with the live search and a 20 MP photograph, beside YOLO26n and SAHI.
"""

import argparse
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge import Detector
from walnut_edge.bench.frames import load_frames
from walnut_edge.bench.sensor import FPS, Scene
from walnut_edge.bench.timing import PAUSE_S, Detect
from walnut_edge.commands import bench
from walnut_edge.common.text_table import table
from walnut_edge.detect.detections import Detections, Timings
from walnut_edge.detect.letterbox import letterbox, to_source
from walnut_edge.detect.live import LiveDetector
from walnut_edge.detect.nms import nms
from walnut_edge.detect.runtime import default_threads, open_session
from walnut_edge.detect.scale import Scanner
from walnut_edge.detect.tiling import SCAN_OVERLAP
from walnut_edge.errors import WalnutError
from walnut_edge.imaging.draw import save_jpeg
from walnut_edge.synthetic import render_scene

THRESHOLD, NMS_IOU = 0.25, 0.7
ROUNDS = 7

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


def open_sahi(peers: Path, threads: int) -> Callable[[Path | NDArray[np.uint8]], int]:
    """SAHI at its quickest: YOLO26n on bare ONNX Runtime, 640 px tiles, and no extra pass over the whole."""
    from sahi.models.base import DetectionModel  # type: ignore[import-not-found]
    from sahi.predict import get_sliced_prediction  # type: ignore[import-not-found]
    from sahi.prediction import ObjectPrediction  # type: ignore[import-not-found]

    detect = open_peer(peers, on_onnxruntime, threads)

    class Yolo26n(DetectionModel):  # type: ignore[misc]
        def perform_inference(self, image: NDArray[np.uint8]) -> None:
            self.found = detect(image)

        def _create_object_prediction_list_from_original_predictions(self, **_: object) -> None:
            # Random weights find nothing, so boxes need no moving and SAHI has none to merge.
            boxes = [ObjectPrediction(bbox=box, category_id=0) for box in self.found.boxes.tolist()]
            self._object_prediction_list_per_image = [boxes]

    peer = Yolo26n(device="cpu", load_at_init=False)
    tiles = {"slice_height": 640, "slice_width": 640}
    overlap = {"overlap_height_ratio": SCAN_OVERLAP, "overlap_width_ratio": SCAN_OVERLAP}
    predict = partial(get_sliced_prediction, perform_standard_pred=False, verbose=0, **tiles, **overlap)
    return lambda image: len(
        predict(str(image) if isinstance(image, Path) else image, peer).object_prediction_list
    )


def save_drone_jpeg(path: Path) -> int:
    """Renders a 5472x3648 JPEG with nuts of 20 px, and returns how many it has."""
    rng = np.random.default_rng(0)
    scenes = [[render_scene(rng, 1368, 912, 20) for _ in range(4)] for _ in range(4)]
    save_jpeg(path, np.vstack([np.hstack([scene.image for scene in row]) for row in scenes]), 95)
    return sum(len(scene.boxes) for row in scenes for scene in row)


def median_times_ms(jobs: Mapping[str, tuple[Callable[[], Callable[[], object]], int]]) -> dict[str, float]:
    """Times jobs in turns. Each is a function that prepares one call, and how many calls make its turn."""
    times_ms: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(ROUNDS):
        for name, (prepare, calls) in jobs.items():
            sleep(PAUSE_S)
            for _ in range(calls):
                call, start_s = prepare(), perf_counter()
                call()
                times_ms[name].append(1e3 * (perf_counter() - start_s))
    return {name: median(times) for name, times in times_ms.items()}


def compare_whole_sensor(args: argparse.Namespace, model: str, threads: int) -> None:
    """Prints how a live 1080p frame and a 20 MP photograph compare with YOLO26n and SAHI."""
    scene = Scene(load_frames(args.paths, None).images, (1920, 1080))
    live, clock = LiveDetector(Detector(model, threads)), (frame / FPS for frame in count())
    yolo, sahi = open_peer(args.peers, on_onnxruntime, threads), open_sahi(args.peers, threads)
    square = cv2.resize(scene.view(0), (640, 640)).astype(np.uint8)
    frames_ms = median_times_ms(
        {
            "live 1080p frame": (lambda: partial(live.detect, scene.view(now_s := next(clock)), now_s), 18),
            "YOLO26n, a 640x640 frame": (lambda: partial(yolo, square), 5),
            "YOLO26n, that frame at 640x384": (lambda: partial(yolo, scene.view(0)), 5),
            "SAHI, that frame": (lambda: partial(sahi, scene.view(0)), 1),
        }
    )
    scanner = Scanner(Detector(model, threads=1), workers=threads)
    with TemporaryDirectory() as folder:
        save_drone_jpeg(path := Path(folder, "drone.jpg"))
        files_ms = median_times_ms(
            {
                "20 MP JPEG, file to count": (lambda: partial(scanner.scan_file, path), 1),
                "SAHI, that JPEG": (lambda: partial(sahi, path), 1),
            }
        )
    rows = [
        (name, f"{ms:.2f}", f"{ms / next(iter(times_ms.values())):.1f}x")
        for times_ms in (frames_ms, files_ms)
        for name, ms in times_ms.items()
    ]
    print(
        "", table([(f"{Path(model).stem} x{threads}", "median ms", "time / ours"), *rows]), sep="\n", end=""
    )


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
    status = bench.run(args, peers)
    if not args.no_sensor:
        compare_whole_sensor(args, (args.model or ["gdad-fast"])[0], max(args.threads or [default_threads()]))
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WalnutError as error:
        sys.exit(str(error))
