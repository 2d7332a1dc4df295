import re
import signal
import socket
import tomllib
from pathlib import Path

import pytest

from walnut_edge.api import daemon
from walnut_edge.api.config import Config, load_config
from walnut_edge.api.problems import RequestCode
from walnut_edge.cli import main
from walnut_edge.pipeline.faults import FaultCode


@pytest.fixture
def refusal(capsys, monkeypatch, toy_model):
    """The one line that `walnut serve` fails with."""
    monkeypatch.delenv("WALNUT_TOKEN", raising=False)

    def run(*options):
        assert main(["serve", "--model", str(toy_model), *map(str, options)]) == 1
        [line] = capsys.readouterr().err.splitlines()
        return line

    return run


def test_a_port_in_use(refusal):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        assert f"127.0.0.1:{port} is already in use" in refusal("--port", port)


def test_the_network_needs_a_token(refusal, monkeypatch):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    assert "WALNUT_TOKEN" in refusal("--host", "0.0.0.0")


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        ("prot = 1", "unknown key 'prot'"),
        ("exposure_us = 4000", "it belongs under"),
        ("[capture]\nport = 1", "it belongs above the first"),
        ("source = demo", "straight"),
        ("[capture]\nfsp = 1", "unknown key 'capture.fsp'"),
        ("max_age_ms = inf", "'max_age_ms'"),
        ("token = 'short-secret'", "'token': must be 16"),
        ("source = 'rtsp:/admin:secret@camera'", "the source is not"),
        ("[locate.mount]\nrotation_xyzw = [0, 0, 0, 2]", "'locate.mount': rotation_xyzw"),
        ("locate.fruit_diameter_mm = 0.045", "'locate.fruit_diameter_mm'"),
        ("locate.fruit_diameter_mm = 4.5", "'locate.fruit_diameter_mm'"),
        ("locate.fruit_diameter_mm = 1e308", "'locate.fruit_diameter_mm'"),
        ("locate.fruit_diameter_sd_mm = 23", "'locate.fruit_diameter_sd_mm': must be at most half"),
        ("locate.mount.translation_m = [1e308, 0, 0]", "'locate.mount.translation_m.0'"),
        ("port =", "not valid TOML"),
    ],
)
def test_a_bad_config_names_the_key(refusal, tmp_path, toml, words):
    (tmp_path / "walnut.toml").write_text(toml)
    line = refusal("--config", tmp_path / "walnut.toml")
    assert words in line
    assert "secret" not in line


def test_a_bad_option_is_named(refusal):
    assert "'port'" in refusal("--port", 70_000)


def test_options_override_the_file(tmp_path):
    (tmp_path / "walnut.toml").write_text("port = 1\nhost = '::1'\nlocate.calibration = 'lens.yaml'")
    config = load_config(tmp_path / "walnut.toml", port=2, host=None)
    assert (config.port, config.host, config.locate.calibration) == (2, "::1", tmp_path / "lens.yaml")


def test_paths_in_the_file_are_relative_to_it_and_options_are_not(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "conf/walnut.toml"
    path.parent.mkdir()
    path.write_text("model = 'm.onnx'\nsource = './demo'")
    config = load_config(path.relative_to(tmp_path))
    assert config.model == str(tmp_path / "conf/m.onnx")
    assert config.source.get_secret_value() == str(tmp_path / "conf/demo")
    config = load_config(path, model="n.onnx", source="clip.mp4")
    assert (config.model, config.source.get_secret_value()) == ("n.onnx", "clip.mp4")


@pytest.mark.parametrize("source", ["camera", "demo", "/dev/video0", "rtsp://camera.example/a", "/a.mp4", ""])
def test_names_in_the_file_are_not_taken_for_paths(tmp_path, source):
    (tmp_path / "walnut.toml").write_text(f"model = 'gdad'\nsource = '{source}'")
    config = load_config(tmp_path / "walnut.toml", model=None, source=None)
    assert (config.model, config.source.get_secret_value()) == ("gdad", source)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_an_open_stream_and_exits_cleanly(launch, stop):
    api = launch()
    with api.stream("GET", "/v1/stream") as reply:
        api.process.send_signal(stop)
        assert b"stopping" in reply.read()
    assert api.process.wait(30) == 0
    assert "Traceback" not in api.log.read_text()


def test_a_call_that_never_returns_ends_the_process(serve, monkeypatch, until):
    exits = []
    monkeypatch.setattr(daemon, "WEDGED_S", 0)
    monkeypatch.setattr(daemon, "_exit_now", lambda status, faults: exits.append(status))
    serve()
    assert until(lambda: exits)[0] == 1


def test_the_manuals_examples_load_and_show_the_real_defaults():
    docs = Path(__file__).parents[3] / "docs"
    defaults, example = (
        Config.model_validate(tomllib.loads(re.findall(r"```toml\n(.*?)```", text, re.DOTALL)[0]))
        for text in ((docs / "serve.md").read_text(), (docs / "locate.md").read_text())
    )
    assert defaults == Config()
    assert example.locate.reach
    assert all(f"`{code}`" in (docs / "api.md").read_text() for code in (*RequestCode, *FaultCode))
