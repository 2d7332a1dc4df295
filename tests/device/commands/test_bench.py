import json
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from walnut_edge.bench.daemon import measure_daemon
from walnut_edge.cli import main
from walnut_edge.common import board
from walnut_edge.errors import WalnutError

SCRIPTS = Path(__file__).parents[3] / "scripts"


@pytest.fixture
def tile(tmp_path):
    """Textured, so that the daemon does not call it blind, with one square for the toy model."""
    image = cv2.resize(np.random.default_rng(0).integers(0, 200, (64, 160, 3), np.uint8), (640, 256))
    image[60:92, 100:132] = (0, 0, 255)
    cv2.imwrite(str(tmp_path / "tile.jpg"), image)
    return str(tmp_path / "tile.jpg")


def test_models_and_threads_are_compared(toy_model, tile, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(board, "temperature_c", lambda: 81.0)
    monkeypatch.setattr(board, "throttling", lambda: board.Throttling((), ("under_voltage",)))
    twin = shutil.copy(toy_model, tmp_path / "twin.onnx")
    files = tmp_path / "out/bench.json", tmp_path / "bench.png"
    options = (
        f"--model {toy_model} --model {twin} --threads 1,2 --frames 3 --json {files[0]} --plot {files[1]}"
    )
    assert main(["bench", tile, "--no-sensor", "--no-daemon", *options.split()]) == 0

    rows = json.loads(files[0].read_text())["rows"]
    assert [(row["name"], row["threads"]) for row in rows] == [
        ("toy", 1),
        ("twin", 1),
        ("toy", 2),
        ("twin", 2),
    ]
    assert list(rows[0]["stages_ms"]) == ["letterbox", "network", "decode", "nms", "frame"]
    assert rows[0]["boxes_per_frame"] == 1
    toy, twin = (row["stages_ms"]["frame"] for row in rows[2:])
    assert toy["samples"] == 3
    assert rows[2]["times_faster_than"] == pytest.approx(
        {"toy": 1, "twin": twin["p50"] / toy["p50"]}, abs=1e-4
    )
    assert cv2.imread(str(files[1])) is not None
    text = capsys.readouterr().out
    assert "81 C at most" in text
    assert "none now; under_voltage since boot" in text


def test_the_whole_sensor_is_measured(toy_model, tmp_path, capsys):
    image = np.zeros((300, 800, 3), np.uint8)
    image[..., 1] = cv2.resize(np.random.default_rng(0).integers(60, 200, (38, 100), np.uint8), (800, 300))
    image[100:132, 300:332] = (0, 0, 255)
    cv2.imwrite(str(tmp_path / "a.png"), image)
    options = f"--model {toy_model} --threads 1 --frames 2 --size 800x300 --json {tmp_path}/bench.json"
    assert main(["bench", str(tmp_path / "a.png"), *options.split()]) == 0
    [row] = json.loads((tmp_path / "bench.json").read_text())["whole_sensor"]
    assert (row["size"], row["nuts"], row["smallest_nut_px"]) == ("800x300", 1, 32)
    assert row["still"]["later_percent"] == row["panning"]["later_percent"] == 100
    assert row["still"]["extra_percent"] == 0
    assert row["daemon"]["peak_memory_mb"] > 20
    assert "served, of what detect finds" in capsys.readouterr().out


def test_demo_frames_are_labelled_and_need_no_torch(toy_model):
    script = SCRIPTS / "benchmark_latency.py"
    options = f"--model {toy_model} --threads 1 --frames 1 --size 64x64 --no-daemon".split()
    command = [sys.executable, "-X", "importtime", script, *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "rendered demo canopy, not photographs" in done.stdout
    assert not {"torch", "matplotlib", "walnut_training"} & set(done.stderr.split())


def test_the_daemon_is_measured_from_outside(toy_model, tile, tmp_path, monkeypatch):
    monkeypatch.setenv("WALNUT_TOKEN", "the-real-services-token")
    options = f"--model {toy_model} --threads 1 --frames 3 --json {tmp_path}/bench.json"
    assert main(["bench", tile, "--no-sensor", *options.split()]) == 0
    daemon = json.loads((tmp_path / "bench.json").read_text())["rows"][0]["daemon"]
    assert daemon["capture_to_reply_ms"]["samples"] == 3
    assert daemon["capture_to_reply_ms"]["p50"] > 0
    assert daemon["peak_memory_mb"] > 20


def test_a_blind_picture_costs_only_the_daemons_figures(toy_model, tmp_path, capsys):
    cv2.imwrite(str(tmp_path / "dark.png"), np.zeros((64, 64, 3), np.uint8))
    options = f"{tmp_path}/dark.png --model {toy_model} --threads 1 --frames 2 --json {tmp_path}/bench.json"
    assert main(["bench", "--no-sensor", *options.split()]) == 0
    [row] = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert (row["stages_ms"]["frame"]["samples"], row["daemon"]) == (2, None)
    assert row["daemon_fault"].startswith("too-dark: ")
    text = capsys.readouterr().out
    assert "frame ms" in text and "No daemon figures for toy x1: too-dark" in text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("a.png --plot a.png", "is an input"),
        (". --plot a.png", "is an input"),
        ("a.png --json link.json", "is an input"),
        ("--plot a.png tile.jpg", "is not an earlier chart"),
    ],
)
def test_no_output_replaces_a_photograph(tile, tmp_path, monkeypatch, capsys, options, words):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("a.png", cv2.imread(tile))
    Path("link.json").symlink_to("a.png")
    before = Path("a.png").read_bytes()
    assert main(["bench", *options.split()]) == 1
    assert words in capsys.readouterr().err
    assert Path("a.png").read_bytes() == before


def test_earlier_outputs_are_replaced(toy_model, tile, tmp_path):
    options = f"--model {toy_model} --threads 1 --no-daemon --json {tmp_path}/b.json --plot {tmp_path}/b.png"
    for frames in ("1", "2"):
        assert main(["bench", tile, "--no-sensor", "--frames", frames, *options.split()]) == 0
    assert json.loads((tmp_path / "b.json").read_text())["rows"][0]["stages_ms"]["frame"]["samples"] == 2


def test_a_daemon_that_cannot_start_says_why(tile):
    with pytest.raises(WalnutError, match=r"did not start.*'nothing' is neither a file"):
        measure_daemon(Path(tile), "nothing", 1, 30, 1)


@pytest.mark.parametrize(
    "option", ["--frames=0", "--threads=1,x", "--size=640", "--size=9x9", "--plot=a.txt", "--json=a.jpg"]
)
def test_bad_options_are_refused(option, capsys):
    with pytest.raises(SystemExit):
        main(["bench", option])
    assert f"argument {option.partition('=')[0]}" in capsys.readouterr().err
