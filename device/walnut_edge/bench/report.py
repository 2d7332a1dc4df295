"""What a benchmark found, and its table."""

import platform
import re
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from importlib import metadata
from pathlib import Path
from typing import Self

import cv2

from walnut_edge.bench.daemon import Served
from walnut_edge.bench.sensor import FPS, LATER_S, SOON_S, SensorRow
from walnut_edge.bench.timing import Spread
from walnut_edge.common import board, text_table
from walnut_edge.common.parallel import usable_cores


@dataclass(frozen=True)
class Machine:
    name: str
    system: str
    cores: int
    versions: dict[str, str]

    @classmethod
    def this(cls) -> Self:
        """Describes the machine that this runs on."""
        cpuinfo = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
        cpus = re.findall(r"model name\s*: (.+)", cpuinfo)
        versions = {name: metadata.version(name) for name in ("walnut-edge", "onnxruntime", "numpy")}
        versions |= {"opencv": cv2.__version__, "python": platform.python_version()}
        name = board.board_name() or (cpus[0] if cpus else platform.machine())
        return cls(name, platform.platform(), usable_cores(), versions)


@dataclass(frozen=True)
class Row:
    """One detector at one thread count. The ratios are of median frame times, among rows of that count."""

    name: str
    threads: int
    stages_ms: dict[str, Spread]  # letterbox, network, decode, nms, and the whole frame
    fps: float
    boxes_per_frame: float
    outside_network_percent: float
    times_faster_than: dict[str, float]
    daemon: Served | None
    daemon_fault: str | None  # why the daemon gave no figures


@dataclass(frozen=True)
class Report:
    started_at: str
    machine: Machine
    images: str
    rows: list[Row]
    whole_sensor: list[SensorRow]
    temperatures_c: list[float]  # after each round
    throttling: board.Throttling | None


def table(report: Report) -> str:
    """Formats the report as text tables."""
    rows = [(f"{row.name} x{row.threads}", row) for row in report.rows]
    speeds = [
        [
            label,
            f"{row.stages_ms['frame'].p50:.2f}",
            f"{row.fps:.1f}",
            f"{max(row.times_faster_than.values()):.2f}x",
            f"{1 / min(row.times_faster_than.values()):.2f}x",
            f"{row.outside_network_percent:.1f}%",
            f"{row.boxes_per_frame:.1f}",
        ]
        for label, row in rows
    ]
    stages = [[label, *map(_percentiles, row.stages_ms.values())] for label, row in rows]
    sensors = [(f"{row.name} x{row.threads} {row.size}", row) for row in report.whole_sensor]
    served: list[tuple[str, Row | SensorRow]] = [*rows, *sensors]
    daemons = [
        [
            label,
            _percentiles(d.capture_to_reply_ms),
            f"{d.fps:g}",
            f"{d.cold_start_s:.2f}",
            f"{d.peak_memory_mb}",
        ]
        for label, row in served
        if (d := row.daemon)
    ]
    speed_titles = ["frame ms", "fps", "speed / slowest", "time / fastest", "outside network", "boxes"]
    blocks = [
        f"{report.machine.name}, {report.machine.cores} cores\n{report.images}",
        _table_if_any(["model x threads", *speed_titles], speeds),
        _table_if_any(["ms: p50 p95 p99", *report.rows[0].stages_ms], stages),
        *_sensor_tables(sensors),
        _table_if_any(
            ["daemon", "capture to reply ms: p50 p95 p99", "at fps", "cold start s", "peak MB"], daemons
        ),
        "\n".join(
            f"No daemon figures for {label}: {why}" for label, row in served if (why := row.daemon_fault)
        ),
        _board_notes(report),
    ]
    return "\n\n".join(filter(None, blocks))


def _sensor_tables(rows: Sequence[tuple[str, SensorRow]]) -> list[str]:
    speed_titles = ["search ms: p50 p95 p99", "analysis ms", "fps", "smallest nut px", "oldest ms"]
    speeds = [
        [
            label,
            _percentiles(row.search_ms),
            f"{row.analysis_ms.p50:.2f}",
            *(f"{figure:g}" for figure in (row.fps, row.smallest_nut_px, row.oldest_ms)),
        ]
        for label, row in rows
    ]
    share_titles = [
        f"{view}: {figure}"
        for view in ("still", "panning")
        for figure in (f"{SOON_S:g} s", f"{LATER_S:g} s", "extra")
    ]
    shares = [
        [label, str(row.nuts), *(f"{share:.1f}%" for share in (*astuple(row.still), *astuple(row.panning)))]
        for label, row in rows
    ]
    return [
        _table_if_any([f"whole sensor at {FPS} fps", *speed_titles], speeds),
        _table_if_any(["served, of what detect finds", "nuts", *share_titles], shares),
    ]


def _percentiles(spread: Spread) -> str:
    return f"{spread.p50:.2f} {spread.p95:.2f} {spread.p99:.2f}"


def _table_if_any(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return text_table.table([titles, *rows]).rstrip("\n") if rows else ""


def _board_notes(report: Report) -> str:
    lines = []
    if heat := report.temperatures_c:
        lines.append(f"Temperature: {heat[0]:.0f} C at first, {max(heat):.0f} C at most")
    if report.throttling:
        now, since_boot = (", ".join(causes) or "none" for causes in vars(report.throttling).values())
        lines.append(f"Throttling: {now} now; {since_boot} since boot")
    return "\n".join(lines)
