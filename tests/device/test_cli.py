import os
import subprocess
import sys

import cv2
import pytest

from walnut_edge.cli import main
from walnut_edge.commands import detect
from walnut_edge.errors import WalnutError


def test_help_lists_commands_without_loading_anything_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "walnut_edge", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert {"detect", "bench", "serve", "train"} <= set(done.stdout.split())
    assert not {"numpy", "cv2", "torch", "fastapi", "onnxruntime"} & set(done.stderr.split())


@pytest.mark.parametrize(
    ("argv", "status", "text"), [(["--version"], 0, "walnut 0."), (["dance"], 2, "choose")]
)
def test_usage(capsys, argv, status, text):
    with pytest.raises(SystemExit) as caught:
        main(argv)
    assert caught.value.code == status
    assert text in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("fault", "status", "line"),
    [
        (WalnutError("two\nlines"), 1, "walnut: two lines\n"),
        (PermissionError(13, "Permission denied", "out"), 1, "walnut: out: Permission denied\n"),
        (
            ModuleNotFoundError(name="torch.nn"),
            1,
            "walnut: `detect` needs torch: in the checkout, run pip install '.[train]'\n",
        ),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_a_fault_is_one_line(monkeypatch, capsys, fault, status, line):
    def fail(args):
        raise fault

    monkeypatch.setattr(detect, "run", fail)
    assert main(["detect", "a.jpg"]) == status
    assert capsys.readouterr() == ("", line)


def test_a_closed_pipe_is_quiet(tmp_path, toy_model, squares):
    cv2.imwrite(str(tmp_path / "a.png"), squares(64, 64))
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "walnut_edge", "detect", tmp_path, "--model", toy_model]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
