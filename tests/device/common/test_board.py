import pytest

from walnut_edge.common import board


def test_sysfs_files_are_read_or_absent(tmp_path):
    (tmp_path / "temp").write_text("61850\n")
    (tmp_path / "model").write_text("Raspberry Pi 5 Model B Rev 1.0\0")
    assert board.temperature_c(tmp_path / "temp") == 61.85
    assert board.board_name(tmp_path / "model") == "Raspberry Pi 5 Model B Rev 1.0"
    assert board.temperature_c(tmp_path / "none") is board.board_name(tmp_path / "none") is None


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("echo throttled=0x0", board.Throttling((), ())),
        ("echo throttled=0x50004", board.Throttling(("throttled",), ("under_voltage", "throttled"))),
        ("echo cannot open the device", None),
        ("exit 255", None),
        (None, None),
    ],
)
def test_throttling_flags(tmp_path, monkeypatch, script, expected):
    if script:
        (tmp_path / "vcgencmd").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "vcgencmd").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert board.throttling() == expected
