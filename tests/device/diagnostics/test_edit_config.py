import subprocess
import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.api.config import Config, load_config
from walnut_edge.cli import main
from walnut_edge.diagnostics import edit_config, installed, known_answer
from walnut_edge.errors import WalnutError

CHECKOUT = Path(__file__).parents[3]
TEMPLATE = (CHECKOUT / "systemd/walnut.toml").read_text()


@pytest.fixture
def service(tmp_path, monkeypatch):
    """An installed config. `restarts` holds the config that each restart saw."""

    class Service:
        def __init__(self):
            self.path, self.restarts, self.starts = tmp_path / "walnut.toml", [], True

        def restart(self):
            self.restarts.append(load_config(self.path))
            return self.starts

    service = Service()
    service.path.write_text(TEMPLATE)
    service.path.chmod(0o640)
    monkeypatch.setattr(installed, "CONFIG", service.path)
    monkeypatch.setattr(installed, "UNIT", service.path)
    monkeypatch.setattr(edit_config, "_restart", service.restart)
    return service


@pytest.fixture
def answer(monkeypatch):
    def give(nuts_found=10, frame_ms=20):
        outcome = known_answer.KnownAnswerResult(10, nuts_found, nuts_found, nuts_found, frame_ms)
        monkeypatch.setattr(known_answer, "run_known_answer_test", lambda _: outcome)

    return give


def test_a_good_model_is_copied_and_served(service, answer, toy_model, tmp_path):
    answer()
    odd = tmp_path / 'it\'s "new"\nport = 1 $(id).onnx'
    odd.write_bytes(toy_model.read_bytes())
    assert main(["model", str(odd)]) == 0
    odd.unlink()
    [config] = service.restarts
    assert Path(config.model).read_bytes() == toy_model.read_bytes()
    assert service.path.read_text().endswith(TEMPLATE)
    assert service.path.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("length", [0, 10, 300, -20])
def test_a_damaged_model_never_reaches_the_service(service, toy_model, tmp_path, length):
    (tmp_path / "cut.onnx").write_bytes(toy_model.read_bytes()[:length])
    assert main(["model", "--force", str(tmp_path / "cut.onnx")]) == 1
    assert (service.restarts, service.path.read_text()) == ([], TEMPLATE)


@pytest.mark.parametrize("flaw", [{"nuts_found": 2}, {"frame_ms": 400}])
def test_a_blind_or_slow_model_needs_force(service, answer, toy_model, flaw):
    answer(**flaw)
    assert (main(["model", str(toy_model)]), service.restarts) == (1, [])
    assert main(["model", "--force", str(toy_model)]) == 0


def test_a_change_that_the_service_does_not_start_with_is_undone(service, answer, toy_model):
    answer()
    service.starts = False
    assert main(["model", str(toy_model)]) == 1
    assert [config.model == "gdad" for config in service.restarts] == [False, True]
    assert service.path.read_text() == TEMPLATE


def test_the_network_gets_a_token_that_is_private_and_kept(service, capsys, monkeypatch):
    addresses = subprocess.CompletedProcess([], 0, "192.0.2.7 2001:db8::7\n")
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: addresses)
    service.path.chmod(0o644)
    for options in (["network"], ["network"], ["loopback"], ["--new-token"]):
        assert main(["listen", *options]) == 0
    opened, closed, renewed = service.restarts
    assert (opened.host, closed.host) == ("0.0.0.0", "127.0.0.1")
    assert opened.token == closed.token != renewed.token
    assert service.path.stat().st_mode & 0o777 == 0o640
    text = capsys.readouterr().out
    assert "http://192.0.2.7:8000" in text
    assert opened.token.get_secret_value() in text


@settings(deadline=None, derandomize=True, max_examples=30)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\x7f")))
def test_only_the_one_key_changes(value):
    text = "# model = 'a'\r\n'model'='b'  # mine\r\n[other]\r\nmodel = \"c\"\r\n"
    changed = edit_config.with_key(text, "model", value)
    assert tomllib.loads(changed) == {"model": value, "other": {"model": "c"}}
    assert changed.startswith("# model = 'a'\r\n")
    assert changed.endswith('  # mine\r\n[other]\r\nmodel = "c"\r\n')


def test_a_key_that_cannot_be_rewritten_is_refused():
    with pytest.raises(WalnutError, match="edit it yourself"):
        edit_config.with_key('model = "a"', "model", "\x7f")


def test_a_value_on_several_lines_is_rewritten():
    assert edit_config.with_key('model = """\na"""', "model", "b") == 'model = "b"'


def test_the_unit_the_image_and_the_commands_agree(service):
    assert load_config(service.path) == Config()
    for name in ("systemd/walnut-edge.service", "Dockerfile.arm64"):
        text = (CHECKOUT / name).read_text()
        assert str(installed.FAULT_LOG) in text
        assert "ORT_DISABLE_TELEMETRY=1" in text
