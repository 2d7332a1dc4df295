import os
import socket
import sys
import threading
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import cv2
import pytest

from walnut_edge.capture import devices
from walnut_edge.capture.frame import SourceError
from walnut_edge.cli import main
from walnut_edge.common import board
from walnut_edge.diagnostics import checks, healthcheck, installed, support_bundle
from walnut_edge.diagnostics.account import Account
from walnut_edge.diagnostics.device import Device
from walnut_edge.geometry.calibration import Calibration

TOKEN = "a-token-of-some-length"


@pytest.fixture
def doctor(tmp_path, capsys, monkeypatch):
    """`doctor(toml, *options)` gives the exit status and the report. No real device is in reach."""
    (tmp_path / "dev").mkdir()
    monkeypatch.setattr(devices, "DEV", tmp_path / "dev")
    monkeypatch.setattr(installed, "FAULT_LOG", tmp_path / "faults.json")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1] / "standins"), prepend=os.pathsep)
    monkeypatch.delenv("WALNUT_TOKEN", raising=False)

    def run(toml, *options):
        (tmp_path / "walnut.toml").write_text(toml if "port =" in toml else f"port = 0\n{toml}")
        status = main(["doctor", "--config", str(tmp_path / "walnut.toml"), *map(str, options)])
        return status, capsys.readouterr().out

    return run


def test_with_no_daemon_the_camera_is_opened(doctor):
    status, text = doctor("", "--only", "port", "camera")
    assert status == 0
    assert "Pi camera 0 gives 2304x1296 px" in text


def test_with_a_daemon_the_camera_is_left_to_it(doctor, serve, scene, monkeypatch, tmp_path):
    monkeypatch.setattr(Device, "_first_frame", lambda _: pytest.fail("it opened the camera"))
    api = serve(token=TOKEN)
    (tmp_path / "lens.yaml").write_text(Calibration.pinhole(1280, 960, 900).to_yaml())
    toml = f"port = {api.base_url.port}\ntoken = '{TOKEN}'\nlocate.calibration = 'lens.yaml'"

    threading.Timer(0.3, api.show, [scene((100, 100))]).start()  # The doctor waits for a first frame.
    assert doctor(toml, "--only", "port", "camera")[0] == 0
    assert "but frames are 640x360" in doctor(toml, "--only", "calibration")[1]
    assert "another token" in doctor(toml.replace(TOKEN, TOKEN[::-1]), "--only", "port")[1]
    for harm, words in ((scene() * 0, "fix: uncover the lens"), (SourceError("unplugged"), "unplugged")):
        api.show(harm)
        status, text = doctor(toml, "--only", "camera")
        assert (status, words in text) == (1, True)


def test_a_covered_lens_is_noticed_with_no_daemon(doctor, scene, tmp_path):
    cv2.imwrite(str(tmp_path / "cap.png"), scene() * 0)
    assert "uncover the lens" in doctor("source = 'cap.png'", "--only", "camera")[1]


def test_a_config_that_would_not_start_is_a_fault_while_the_daemon_runs(doctor, serve, scene):
    api = serve()
    api.show(scene((100, 100)))
    for line, words in (
        ("source = 'gone.mp4'", "gone.mp4"),
        ("locate.reach.radius_m = 1", "need locate.cal"),
    ):
        status, text = doctor(f"port = {api.base_url.port}\n{line}", "--only", "camera", "calibration")
        assert (status, words in text) == (1, True)


def test_whoever_holds_the_camera_is_named(doctor, tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "_first_frame", lambda _: SourceError("another process may hold it"))
    with (tmp_path / "dev/media0").open("w"):
        status, text = doctor("", "--only", "camera")
    assert (status, f"(pid {os.getpid()})" in text) == (1, True)


@pytest.mark.parametrize("name", ["dma_heap/linux,cma", "video0", "media1", "v4l-subdev2"])
def test_a_closed_node_is_named_with_its_group(doctor, tmp_path, name):
    node = tmp_path / "dev" / name
    node.parent.mkdir(exist_ok=True)
    node.touch(mode=0)
    account = Account("nobody" if os.geteuid() == 0 else None)
    assert account.can_write(Path(os.devnull))
    [finding] = checks.check_permissions(Device(None, tmp_path, account))
    assert (finding.level, str(node) in finding.detail, "'video'" in finding.fix) == ("FAULT", True, True)


def test_a_numpy_clash_is_named(doctor, tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "picamera2", raising=False)
    status, text = doctor("", "--only", "numpy")
    assert (status, "fix: NumPy" in text) == (1, True)


@pytest.mark.parametrize(
    ("missing", "words"), [("picamera2", "--source demo"), ("libcamera", "No module named libcamera")]
)
def test_a_missing_module_is_not_blamed_on_the_cable(doctor, tmp_path, monkeypatch, missing, words):
    (tmp_path / "picamera2.py").write_text(
        f"raise ModuleNotFoundError('No module named {missing}', name='{missing}')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    status, text = doctor("", "--only", "camera")
    assert (status, words in text, "setup.sh" in text, "cable" in text) == (1, True, True, False)


def test_the_demo_counts_as_calibrated(doctor, serve):
    assert "there is none" in doctor("", "--only", "calibration")[1]
    assert "the demo has its own" in doctor("source = 'demo'", "--only", "calibration")[1]
    port = serve(source="demo", capture={"fps": 1}).base_url.port
    assert "has one for rendered canopy" in doctor(f"port = {port}", "--only", "calibration")[1]


def test_a_port_held_by_something_else(doctor, monkeypatch):
    monkeypatch.setattr("walnut_edge.client._NETWORK_S", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        status, text = doctor(f"port = {holder.getsockname()[1]}", "--only", "port")
    assert (status, "already in use" in text) == (1, True)


def test_a_corrupt_model_is_a_fault_and_an_odd_one_a_warning(doctor, tmp_path, toy_model):
    (tmp_path / "cut.onnx").write_bytes(toy_model.read_bytes()[:200])
    status, text = doctor(f"model = '{tmp_path}/cut.onnx'", "--only", "model")
    assert (status, "sudo walnut model gdad" in text) == (1, True)
    status, text = doctor(f"model = '{toy_model}'", "--only", "model")
    assert (status, "warning model" in text) == (0, True)


@pytest.mark.parametrize(
    ("check", "owner", "name", "answer", "level"),
    [
        ("heat", board, "temperature_c", 60, "ok"),
        ("heat", board, "temperature_c", 76, "warning"),
        ("heat", board, "temperature_c", 83, "FAULT"),
        ("heat", board, "temperature_c", None, "skipped"),
        ("power", board, "throttling", board.Throttling((), ()), "ok"),
        ("power", board, "throttling", board.Throttling((), ("throttled",)), "warning"),
        ("power", board, "throttling", board.Throttling((), ("under_voltage",)), "FAULT"),
        ("disk", checks.shutil, "disk_usage", SimpleNamespace(free=5 << 30), "ok"),
        ("disk", checks.shutil, "disk_usage", SimpleNamespace(free=5 << 20), "FAULT"),
        ("clock", board, "clock_synchronised", False, "warning"),
        ("clock", time, "time", 0, "FAULT"),
    ],
)
def test_the_boards_health(doctor, monkeypatch, check, owner, name, answer, level):
    monkeypatch.setattr(owner, name, lambda *_: answer)
    status, text = doctor("", "--only", check)
    assert text.splitlines()[1].split()[:2] == [level, check]
    assert (status, "fix:" in text) == (level == "FAULT", level in ("warning", "FAULT"))


@pytest.mark.parametrize("damage", ["", "\n[[[", "\nprot = 1"])
def test_the_bundle_holds_no_secret(doctor, serve, tmp_path, monkeypatch, damage):
    port = serve(token=TOKEN).base_url.port
    source = f"rtsp://admin:hunter2@127.0.0.1:{port}/live?key=hunter2"
    journal = SimpleNamespace(stdout=f"opening {source}\n{'' if damage else TOKEN}".encode())
    monkeypatch.setattr(installed, "is_service_config", lambda _: True)
    monkeypatch.setattr(support_bundle, "subprocess", SimpleNamespace(run=lambda *_, **__: journal))
    toml = f"port = {port}\ntoken = '{TOKEN}' # was hunter2\nsource = '{source}'{damage}"
    status, _ = doctor(toml, "--only", "port", "--bundle", tmp_path / "support_bundle.zip")
    assert status == bool(damage)
    with zipfile.ZipFile(tmp_path / "support_bundle.zip") as bundle:
        texts = {name: bundle.read(name).decode() for name in bundle.namelist()}
    assert {"doctor.txt", "journal.txt", *([] if damage else ["status.json", "config.json"])} <= set(texts)
    assert not [name for name, text in texts.items() if TOKEN in text or "hunter2" in text]


def test_the_images_health_check_follows_readiness(serve, scene, tmp_path, monkeypatch):
    api = serve(token=TOKEN)
    monkeypatch.setattr(installed, "CONFIG", tmp_path / "walnut.toml")
    installed.CONFIG.write_text(f"port = {api.base_url.port}")
    assert healthcheck.main() == 1
    api.show(scene())
    assert healthcheck.main() == 0


def test_a_failed_model_is_not_blamed_on_the_cable(doctor, serve, scene, monkeypatch):
    api = serve()
    monkeypatch.setattr("walnut_edge.Detector.detect", Mock(side_effect=MemoryError("out of memory")))
    api.show(scene())
    status, text = doctor(f"port = {api.base_url.port}", "--only", "camera")
    assert (status, "free some memory" in text, "cable" in text) == (1, True, False)


@pytest.mark.parametrize(
    ("source", "words"),
    [("camera", "rpicam-hello"), ("/dev/video9", "USB"), ("rtsp://127.0.0.1/", "URL"), ("a.mp4", "a video")],
)
def test_the_fix_suits_the_kind_of_source(doctor, monkeypatch, source, words):
    monkeypatch.setattr(Device, "_first_frame", lambda _: SourceError("no frame"))
    text = doctor(f"source = '{source}'", "--only", "camera")[1]
    assert (words in text, "rpicam" in text) == (True, source == "camera")
