"""Measures a study's rows, trained or not, and sets them beside the paper's."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from matplotlib.figure import Figure

from walnut_edge import Detector
from walnut_edge.bench.timing import Subject, interleave
from walnut_edge.common.text_table import table
from walnut_edge.detect.contract import ModelInfo
from walnut_edge.images import read_image
from walnut_training.data.dataset import Dataset
from walnut_training.studies.study import PaperRow

TIMED_FRAMES = 10
TIMED_THREADS = 2


@dataclass(frozen=True)
class RowResult:
    paper: PaperRow
    info: ModelInfo
    network_ms: float
    map50s: list[float]  # one for each seed; none if it is untrained


def measure(rows: dict[str, PaperRow], seeds: Sequence[dict[str, Path]], data: Dataset) -> list[RowResult]:
    """Reads each row's score from every seed's model file, and times the first seed's models in turns."""
    detectors = {path: Detector(path, TIMED_THREADS) for path in {seeds[0][name] for name in rows}}
    subjects = {path: Subject(path.stem, TIMED_THREADS, each.detect) for path, each in detectors.items()}
    images = [read_image(example.path) for example in data.val.examples[:2]]
    interleave(
        list(subjects.values()), images, TIMED_FRAMES, lambda _: None, turn_frames=TIMED_FRAMES // 3 + 1
    )
    measured = []
    for name, row in rows.items():
        path = seeds[0][name]
        scores = [
            detectors[path].info.accuracy,
            *(Detector(files[name], 1).info.accuracy for files in seeds[1:]),
        ]
        network_ms = median(subjects[path].stages_ms["network"])
        measured.append(RowResult(row, detectors[path].info, network_ms, [s.map50 for s in scores if s]))
    return measured


def results_table(measured: Sequence[RowResult]) -> str:
    def beside(ours: str, paper: float | None) -> str:
        return ours if paper is None else f"{ours} ({paper:g})"

    def accuracy(scores: list[float]) -> str:
        if len(scores) < 2:
            return f"{scores[0]:.1f}" if scores else "untrained"
        return f"{mean(scores):.1f}, from {min(scores):.1f} to {max(scores):.1f}"

    rows = [("", "M parameters (paper)", "GFLOPs (paper)", "ms", "mAP50 (paper)")]
    rows += [
        (
            row.paper.label,
            beside(f"{row.info.parameters / 1e6:.2f}", row.paper.millions),
            beside(f"{row.info.gflops:.1f}", row.paper.gflops),
            f"{row.network_ms:.1f}",
            beside(accuracy(row.map50s), row.paper.map50),
        )
        for row in measured
    ]
    return table(rows)


def plot_results(title: str, measured: Sequence[RowResult], path: Path) -> None:
    figure = Figure(figsize=(12, 1.5 + 0.35 * len(measured)), layout="constrained")
    ours, theirs, times = figure.subplots(1, 3, sharey=True)
    for place, row in enumerate(measured):
        ours.plot(row.map50s, [place] * len(row.map50s), "o-", color="C0")
        if not row.map50s:
            ours.text(0.5, place, "untrained", ha="center", va="center", transform=ours.get_yaxis_transform())
        if row.paper.map50:
            theirs.plot(row.paper.map50, place, "o", color="C1")
        times.barh(place, row.network_ms, color="C2")
    ours.set_yticks(range(len(measured)), [row.paper.label for row in measured], parse_math=False)
    ours.invert_yaxis()
    ours.set_xlabel("our mAP50, for each seed")
    theirs.set_xlabel("the paper's mAP50, on its own data")
    times.set_xlabel(f"network time in ms, on {TIMED_THREADS} threads")
    figure.suptitle(title, parse_math=False)
    figure.savefig(path)
