import re
import signal
import socket
import tomllib
from pathlib import Path

import pytest

from walnut_edge.cli import main
from walnut_edge.service import daemon
from walnut_edge.service.config import Config, load_config
from walnut_edge.service.problems import Code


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
        ("[capture]\nfsp = 1", "unknown key 'capture.fsp'"),
        ("max_age_ms = inf", "'max_age_ms'"),
        ("token = 'short-secret'", "'token': must be 16"),
        ("source = 'rtsp:/admin:secret@camera'", "the source is not"),
        ("[locate.mount]\nrotation_xyzw = [0, 0, 0, 2]", "'locate.mount': rotation_xyzw"),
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
    monkeypatch.setattr(daemon, "_abandon", lambda status, faults: exits.append(status))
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
    assert all(f"`{code}`" in (docs / "api.md").read_text() for code in Code)
